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

Tensor Linear::forward(const Tensor& x, const Tensor& keys, const Tensor& bias) const {
  Tensor y = x.new_empty({x.size(0), weight_.value.size(0)});
  if (bias.defined()) y.copy_(bias);
  device_.matmul(y, x, weight_.value.t(), bias.defined());
  lora_.add_forward(y, x, keys);
  return y;
}

Tensor Linear::backward_input(const Tensor& gradient, const Tensor& keys) const {
  Tensor x_gradient = gradient.new_empty({gradient.size(0), weight_.value.size(1)});
  device_.matmul(x_gradient, gradient, weight_.value, false);
  lora_.add_backward_input(x_gradient, gradient, keys);
  return x_gradient;
}

void Linear::backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const {
  if (weight_.gradient.defined()) device_.matmul(weight_.gradient, gradient.t(), x, true);
  lora_.backward_weight(gradient, x, keys);
  tokens_.backward_product(gradient, x);
}

void ColumnParallelLinear::backward_weight(const Tensor& gradient, const Tensor& x,
                                           const MicroBatch& batch) const {
  if (!trains()) return;
  linear_.backward_weight(gradient, x, batch.adapter_keys);
  add_bias_gradient(bias_, gradient);
}

Tensor RowParallelLinear::forward(const Tensor& x, const MicroBatch& batch) const {
  // One term carries the bias.
  return linear_.forward(x, batch.adapter_keys, tensor_.group().index() == 0 ? bias_.value : Tensor());
}

void RowParallelLinear::backward_weight(const Tensor& gradient, const Tensor& x,
                                        const MicroBatch& batch) const {
  linear_.backward_weight(gradient, x, batch.adapter_keys);
  add_bias_gradient(bias_, tensor_.own_rows(gradient));
}

}  // namespace keel
