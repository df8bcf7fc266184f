#include "engine/model/model.h"

namespace keel {

Model::Model(ModelSpec spec, const Device& device, const WeightSource& weights,
             std::optional<Recompute> recompute)
    : spec_(std::move(spec)), device_(device), parameters_(spec_, device, weights, recompute.has_value()) {
  const LayerContext context{spec_, device.kernels(), parameters_, recompute.value_or(Recompute::kNone)};
  layers_.push_back(make_embedding(context));
  for (int64_t i = 0; i < std::ssize(spec_.blocks); ++i) layers_.push_back(make_block(context, i));
  auto head = std::make_unique<Head>(context);
  head_ = head.get();
  layers_.push_back(std::move(head));
}

Tensor Model::hidden_states(const MicroBatch& batch) const {
  Tensor x;
  for (size_t i = 0; i + 1 < layers_.size(); ++i) x = layers_[i]->forward(x, batch, nullptr);
  return x;
}

Tensor Model::score(const MicroBatch& batch) const {
  return head_->forward(hidden_states(batch), batch, nullptr);
}

Tensor Model::score_and_differentiate(const MicroBatch& batch) const {
  std::vector<Saved> saved(layers_.size());
  Tensor x;
  for (size_t i = 0; i < layers_.size(); ++i) x = layers_[i]->forward(x, batch, &saved[i]);
  Tensor gradient;
  for (size_t i = layers_.size(); i-- > 0; saved.pop_back()) {
    gradient = layers_[i]->backward_input(gradient, batch, saved[i]);
    layers_[i]->backward_weight(batch, saved[i]);
  }
  return x;
}

Tensor Model::logits(const MicroBatch& batch, int64_t tokens) const {
  return head_->logits(hidden_states(batch).slice(0, -tokens));
}

}  // namespace keel
