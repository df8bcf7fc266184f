#include "engine/layers/branch.h"

namespace keel {

Branch::Branch(const BranchSpec& spec, const LayerContext& context, int64_t block, int64_t dropout_site)
    : kernels_(context.kernels),
      tensor_(context.groups),
      sublayer_(
          std::visit([&](const auto& kind) { return make_sublayer(kind, context, block); }, spec.sublayer)),
      scale_(spec.scale),
      dropout_site_(dropout_site),
      needs_whole_forward_(spec.needs_whole_forward(spec.cost(context.spec.hidden_size))) {
  if (spec.pre_norm)
    pre_norm_.emplace(context.norm(block_prefix(block) + spec.pre_norm_name(), *spec.pre_norm));
  if (spec.post_norm)
    post_norm_.emplace(context.norm(block_prefix(block) + spec.post_norm_name(), *spec.post_norm));
}

Tensor Branch::pre_norm(const Tensor& x) const {
  return pre_norm_ ? kernels_.norm_forward(x, *pre_norm_) : x;
}

void Branch::project(Tensor normed, const MicroBatch& batch, Saved& saved) const {
  AsyncTensor x = tensor_.start_gather(std::move(normed));
  sublayer_->project(x, batch, saved.sublayer);
}

Hidden Branch::forward(Hidden input, const Tensor& residual, const MicroBatch& batch, Saved& saved,
                       const Branch* next) const {
  saved.input = input.value;
  project(input.normed.defined() ? std::move(input.normed) : pre_norm(input.value), batch, saved);
  Tensor y = sublayer_->forward(batch, saved.sublayer).wait();
  if (post_norm_) {
    saved.output = y;
    y = kernels_.norm_forward(y, *post_norm_);
  }
  const Dropout dropout = batch.dropout(dropout_site_);
  if (next != nullptr && next->pre_norm_)
    return {y, kernels_.dropout_add_norm(y, residual, scale_, dropout, *next->pre_norm_)};
  kernels_.dropout_add(y, residual, scale_, dropout);
  return {y};
}

void Branch::recompute(const Tensor& input, const MicroBatch& batch, Saved& saved) const {
  saved.input = input;
  if (needs_whole_forward_) forward({input}, input, batch, saved);
}

Tensor Branch::output_gradient(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const {
  Tensor own = dropout_gradient(kernels_, gradient, scale_, batch.dropout(dropout_site_));
  if (post_norm_) {
    if (own.is_same(gradient)) own = own.clone();
    kernels_.norm_backward(own, std::exchange(saved.output, {}), *post_norm_, {});
  }
  return own;
}

AsyncTensor Branch::regather_input(const Saved& saved) const {
  return sublayer_->trains_input_projection() ? tensor_.start_gather(pre_norm(saved.input)) : AsyncTensor();
}

Tensor Branch::backward(const Tensor& gradient, const Tensor& skip, const MicroBatch& batch, Saved& saved,
                        bool with_weights) const {
  if (!saved.sublayer.projected.has_value()) project(pre_norm(saved.input), batch, saved);
  AsyncTensor arriving = tensor_.start_gather(output_gradient(gradient, batch, saved));
  saved.output_gradient = arriving.buffer();
  AsyncTensor input = with_weights ? regather_input(saved) : AsyncTensor();
  AsyncTensor sum = sublayer_->backward_input(arriving, batch, saved.sublayer);
  // The weights' gradients are computed while the tensor group sums the input's.
  if (with_weights)
    sublayer_->backward_weight(saved.output_gradient, std::move(input), batch, saved.sublayer);
  Tensor input_gradient = sum.wait();
  if (!pre_norm_) return input_gradient.add_(skip);
  kernels_.norm_backward(input_gradient, saved.input, *pre_norm_, skip);
  return input_gradient;
}

void Branch::backward_weight(const MicroBatch& batch, const Saved& saved) const {
  sublayer_->backward_weight(saved.output_gradient, regather_input(saved), batch, saved.sublayer);
}

Tensor dropout_gradient(const Kernels& kernels, const Tensor& gradient, double scale,
                        const Dropout& dropout) {
  if (scale == 1 && dropout.rate == 0) return gradient;
  Tensor scaled = gradient.clone();
  kernels.dropout_add(scaled, {}, scale, dropout);
  return scaled;
}

}  // namespace keel
