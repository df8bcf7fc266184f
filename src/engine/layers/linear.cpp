#include "engine/layers/linear.h"

namespace keel {
namespace {

void add_bias_gradient(const Weight& bias, const Tensor& gradient) {
  if (bias.gradient.defined()) bias.gradient.add_(gradient.sum(0, false, at::kFloat));
}

}  // namespace

Linear::Linear(const LayerContext& context, const std::string& name)
    : device_(context.device),
      weight_(context.parameters.weight(name + ".weight")),
      lora_(context, name),
      tokens_(context, name),
      trains_(!context.parameters.local(name + ".weight").frozen || !lora_.empty() || !tokens_.empty()) {}

void Linear::forward(const Tensor& y, Range rows, const Tensor& x, const Tensor& keys,
                     const Tensor& bias) const {
  const Tensor some = rows_of(y, rows);
  if (bias.defined()) some.copy_(bias);
  device_.matmul(some, rows_of(x, rows), weight_.value.t(), bias.defined());
  lora_.add_forward(some, rows_of(x, rows), rows_of(keys, rows));
}

Tensor Linear::forward(const Tensor& x, const Tensor& keys, const Tensor& bias) const {
  Tensor y = empty_output(x);
  forward(y, {0, x.size(0)}, x, keys, bias);
  return y;
}

void Linear::backward_input(const Tensor& x_gradient, Range rows, const Tensor& gradient,
                            const Tensor& keys) const {
  const Tensor some = rows_of(x_gradient, rows);
  device_.matmul(some, rows_of(gradient, rows), weight_.value, false);
  lora_.add_backward_input(some, rows_of(gradient, rows), rows_of(keys, rows));
}

Tensor Linear::backward_input(const Tensor& gradient, const Tensor& keys) const {
  Tensor x_gradient = empty_input(gradient);
  backward_input(x_gradient, {0, gradient.size(0)}, gradient, keys);
  return x_gradient;
}

void Linear::backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const {
  if (weight_.gradient.defined()) device_.matmul(weight_.gradient, gradient.t(), x, true);
  lora_.backward_weight(gradient, x, keys);
  tokens_.backward_product(gradient, x);
}

Tensor ColumnParallelLinear::forward(AsyncTensor& x, const MicroBatch& batch) const {
  Tensor y = linear_.empty_output(x.buffer());
  x.for_each_piece(
      [&](Range rows) { linear_.forward(y, rows, x.buffer(), batch.adapter_keys, bias_.value); });
  return y;
}

AsyncTensor ColumnParallelLinear::reduced_backward_input(const Tensor& gradient,
                                                         const MicroBatch& batch) const {
  const Tensor terms = linear_.empty_input(gradient);
  return tensor_.start_reduce(
      terms, [&](Range rows) { linear_.backward_input(terms, rows, gradient, batch.adapter_keys); });
}

void ColumnParallelLinear::backward_weight(const Tensor& gradient, const Tensor& x,
                                           const MicroBatch& batch) const {
  if (!trains()) return;
  linear_.backward_weight(gradient, x, batch.adapter_keys);
  add_bias_gradient(bias_, gradient);
}

AsyncTensor RowParallelLinear::reduced_forward(const Tensor& x, const MicroBatch& batch) const {
  const Tensor terms = linear_.empty_output(x);
  return tensor_.start_reduce(
      terms, [&](Range rows) { linear_.forward(terms, rows, x, batch.adapter_keys, own_bias()); });
}

Tensor RowParallelLinear::backward_input(AsyncTensor& gradient, const MicroBatch& batch) const {
  Tensor x_gradient = linear_.empty_input(gradient.buffer());
  gradient.for_each_piece(
      [&](Range rows) { linear_.backward_input(x_gradient, rows, gradient.buffer(), batch.adapter_keys); });
  return x_gradient;
}

void RowParallelLinear::backward_weight(const Tensor& gradient, const Tensor& x,
                                        const MicroBatch& batch) const {
  linear_.backward_weight(gradient, x, batch.adapter_keys);
  if (bias_.gradient.defined()) add_bias_gradient(bias_, tensor_.own_rows(gradient));
}

}  // namespace keel
