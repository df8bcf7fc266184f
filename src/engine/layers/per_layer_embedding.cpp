#include "engine/layers/per_layer_embedding.h"

#include <numbers>

namespace keel {

PerLayerEmbedding::PerLayerEmbedding(const PerLayerEmbeddingSpec& spec, const LayerContext& context)
    : model_(context.spec),
      size_(spec.size),
      table_scale_(std::sqrt(static_cast<double>(spec.size))),
      projection_scale_(1 / std::sqrt(static_cast<double>(context.spec.hidden_size))),
      kernels_(context.kernels),
      tensor_(context.groups),
      vocabulary_(context.share.vocabulary),
      table_(context.parameters.weight("per_layer_table.weight")),
      projection_(context, "per_layer_projection"),
      norm_(context.norm("per_layer_norm", spec.norm)) {}

Tensor PerLayerEmbedding::project(const Tensor& all, const MicroBatch& batch) const {
  return projection_.forward(all, batch.adapter_keys).mul_(projection_scale_).view({-1, size_});
}

void PerLayerEmbedding::forward(const Tensor& x, const MicroBatch& batch) const {
  const auto [rows, elsewhere] = find_in_share(batch.ids, vocabulary_);
  const Tensor found = table_.value.index_select(0, rows).masked_fill_(elsewhere.unsqueeze(1), 0);
  tensor_.group().all_reduce({found}).wait();
  const Tensor sum = kernels_.norm_forward(project(tensor_.gather(x), batch), norm_).view_as(found);
  batch.side_stream.narrow(1, 0, sum.size(1)).copy_(sum.add_(found, table_scale_).div_(std::numbers::sqrt2));
}

// Each tensor rank has a term of the side stream's gradient, and all that follows is linear in it.
Tensor PerLayerEmbedding::backward(const Tensor& x, const MicroBatch& batch) const {
  const Tensor gradient = batch.side_gradient.narrow(1, 0, model_.per_layer_width()) / std::numbers::sqrt2;
  if (table_.gradient.defined()) {
    const Tensor sum = gradient.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    tensor_.group().all_reduce({sum}).wait();
    auto [rows, skipped] = find_in_share(batch.ids, vocabulary_);
    if (model_.padding_id) skipped.logical_or_(batch.ids == *model_.padding_id);
    table_.gradient.index_add_(0, rows, sum.masked_fill_(skipped.unsqueeze(1), 0), table_scale_);
  }
  const Tensor all = tensor_.gather(x);
  kernels_.norm_backward(gradient.view({-1, size_}), project(all, batch), norm_, {});
  gradient.mul_(projection_scale_);
  projection_.backward_weight(gradient, all, batch.adapter_keys);
  return tensor_.reduce(projection_.backward_input(gradient, batch.adapter_keys));
}

}  // namespace keel
