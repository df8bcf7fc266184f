#include "engine/layers/grouped_linear.h"

namespace keel {
namespace {

// What the biases are multiplied by, as one column beside `rows`.
Tensor bias_column(const Tensor& weights, const Tensor& rows) {
  return weights.defined() ? weights.to(rows.scalar_type()).unsqueeze(1) : rows.new_ones({rows.size(0), 1});
}

}  // namespace

GroupedLinear::GroupedLinear(const LayerContext& context, const std::string& name)
    : device_(context.device),
      timer_(context.groups.timer),
      weight_(context.parameters.weight(name + ".weight")),
      bias_(context.parameters.weight(name + ".bias")),
      a_(context.parameters.weight(name + ".lora_a")),
      b_(context.parameters.weight(name + ".lora_b")),
      outputs_(context.parameters.local(name + ".weight").parts.front().part.head_dim) {
  if (context.spec.adapter)
    target_ =
        context.spec.adapter->find(context.parameters.local(name + ".weight").parts.front().part.module());
}

Tensor GroupedLinear::stack(const Tensor& numbers, int64_t rows) {
  return numbers.view({numbers.size(0) / rows, rows, numbers.dim() == 2 ? numbers.size(1) : 1});
}

Tensor GroupedLinear::narrow_input(const Tensor& x, Offsets offsets) const {
  return multiply(x, stack(a_.value, target_->rank).mT(), offsets).mul_(target_->scale);
}

Tensor GroupedLinear::narrow_gradient(const Tensor& gradient, Offsets offsets) const {
  return multiply(gradient, stack(b_.value, outputs_), offsets).mul_(target_->scale);
}

Tensor GroupedLinear::forward(const Tensor& x, Offsets offsets, const Tensor& bias_weights) const {
  Tensor y = multiply(x, stack(weight_.value, outputs_).mT(), offsets);
  if (bias_.value.defined())
    multiply(bias_column(bias_weights, x), stack(bias_.value, outputs_).mT(), offsets, y);
  if (target_ != nullptr) multiply(narrow_input(x, offsets), stack(b_.value, outputs_).mT(), offsets, y);
  return y;
}

Tensor GroupedLinear::backward_input(const Tensor& gradient, Offsets offsets) const {
  Tensor x_gradient = multiply(gradient, stack(weight_.value, outputs_), offsets);
  if (target_ != nullptr)
    multiply(narrow_gradient(gradient, offsets), stack(a_.value, target_->rank), offsets, x_gradient);
  return x_gradient;
}

void GroupedLinear::add_bias_weights_gradient(const Tensor& sums, const Tensor& gradient,
                                              Offsets offsets) const {
  if (bias_.value.defined()) multiply(gradient, stack(bias_.value, outputs_), offsets, sums.unsqueeze(1));
}

void GroupedLinear::backward_weight(const Tensor& gradient, const Tensor& x, Offsets offsets,
                                    const Tensor& bias_weights) const {
  if (weight_.gradient.defined()) multiply(gradient.t(), x, offsets, stack(weight_.gradient, outputs_));
  if (bias_.gradient.defined())
    multiply(gradient.t(), bias_column(bias_weights, x), offsets, stack(bias_.gradient, outputs_));
  if (target_ == nullptr) return;
  multiply(gradient.t(), narrow_input(x, offsets), offsets, stack(b_.gradient, outputs_));
  multiply(narrow_gradient(gradient, offsets).t(), x, offsets, stack(a_.gradient, target_->rank));
}

}  // namespace keel
