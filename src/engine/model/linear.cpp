#include "engine/model/linear.h"

namespace keel {
namespace {

void add_bias_gradient(const Weight& bias, const Tensor& gradient) {
  if (bias.gradient.defined()) bias.gradient.add_(gradient.sum(0, false, at::kFloat));
}

}  // namespace

Linear::Linear(const LayerContext& context, const std::string& name)
    : kernels_(context.kernels),
      weight_(context.parameters.weight(name + ".weight")),
      low_rank_(context, name),
      tokens_(context, name),
      trains_(!context.parameters.find(name + ".weight")->frozen || !low_rank_.empty() || !tokens_.empty()) {}

Tensor Linear::forward(const Tensor& x, const Tensor& keys, const Tensor& bias) const {
  Tensor y = x.new_empty({x.size(0), weight_.value.size(0)});
  if (bias.defined()) y.copy_(bias);
  kernels_.multiply(y, x, weight_.value.t(), bias.defined());
  low_rank_.add_forward(y, x, keys);
  return y;
}

Tensor Linear::backward_input(const Tensor& gradient, const Tensor& keys) const {
  Tensor x_gradient = gradient.new_empty({gradient.size(0), weight_.value.size(1)});
  kernels_.multiply(x_gradient, gradient, weight_.value, false);
  low_rank_.add_backward_input(x_gradient, gradient, keys);
  return x_gradient;
}

void Linear::backward_weight(const Tensor& gradient, const Tensor& x, const Tensor& keys) const {
  if (weight_.gradient.defined()) kernels_.multiply(weight_.gradient, gradient.t(), x, true);
  low_rank_.backward_weight(gradient, x, keys);
  tokens_.backward_product(gradient, x);
}

BranchStart::BranchStart(const LayerContext& context, const std::string& norm_name, const std::string& name)
    : kernels_(context.kernels),
      split_(context.groups),
      norm_(context.norm(norm_name)),
      linear_(context, name),
      bias_(context.parameters.weight(name + ".bias")) {}

Tensor BranchStart::forward(const Tensor& x, const MicroBatch& batch, Tensor normed) const {
  if (!normed.defined()) normed = kernels_.normalize(x, norm_);
  normed = split_.gather(std::move(normed));
  return linear_.forward(normed, batch.adapter_keys, bias_.value);
}

Tensor BranchStart::backward_input(const Tensor& gradient, const Tensor& x, const Tensor& skip,
                                   const MicroBatch& batch, const std::function<void()>& meanwhile) const {
  Arriving sum = split_.start_reduce(linear_.backward_input(gradient, batch.adapter_keys));
  meanwhile();
  Tensor x_gradient = sum.take();
  kernels_.normalize_backward(x_gradient, x, norm_, skip);
  return x_gradient;
}

Arriving BranchStart::product_input(const Tensor& x) const {
  return linear_.trains() ? split_.start_gather(kernels_.normalize(x, norm_)) : Arriving();
}

void BranchStart::backward_weight(const Tensor& gradient, Arriving product_input,
                                  const MicroBatch& batch) const {
  if (!linear_.trains()) return;
  linear_.backward_weight(gradient, product_input.take(), batch.adapter_keys);
  add_bias_gradient(bias_, gradient);
}

BranchEnd::BranchEnd(const LayerContext& context, const std::string& name, int64_t dropout_site)
    : kernels_(context.kernels),
      split_(context.groups),
      scale_(context.spec.residual_scale),
      dropout_site_(dropout_site),
      linear_(context, name),
      bias_(context.parameters.weight(name + ".bias")) {}

Tensor BranchEnd::forward(const Tensor& x, const Tensor& residual, const MicroBatch& batch,
                          NextNorm* next) const {
  // One term carries the bias.
  Tensor y = split_.reduce(
      linear_.forward(x, batch.adapter_keys, split_.group().index() == 0 ? bias_.value : Tensor()));
  if (next == nullptr) {
    kernels_.add_branch(y, residual, scale_, batch.dropout(dropout_site_));
  } else {
    next->normed =
        kernels_.add_branch_and_normalize(y, residual, scale_, batch.dropout(dropout_site_), next->norm);
  }
  return y;
}

Tensor BranchEnd::product_gradient(const Tensor& gradient, const MicroBatch& batch) const {
  return split_.gather(branch_gradient(kernels_, gradient, scale_, batch.dropout(dropout_site_)));
}

void BranchEnd::backward_weight(const Tensor& product_gradient, const Tensor& x,
                                const MicroBatch& batch) const {
  linear_.backward_weight(product_gradient, x, batch.adapter_keys);
  add_bias_gradient(bias_, split_.own_rows(product_gradient));
}

Tensor branch_gradient(const Kernels& kernels, const Tensor& gradient, double scale, const Dropout& dropout) {
  if (scale == 1 && dropout.rate == 0) return gradient;
  Tensor scaled = gradient.clone();
  kernels.add_branch(scaled, {}, scale, dropout);
  return scaled;
}

}  // namespace keel
