#include "engine/layers/routed_experts.h"

#include "base/system.h"

namespace keel {

RoutedExperts::RoutedExperts(const ExpertsSpec& spec, const LayerContext& context, int64_t block)
    : spec_(spec),
      device_(context.device),
      kernels_(context.kernels),
      groups_(context.groups),
      block_(block),
      router_(spec, context, block),
      slots_(spec, context),
      gate_up_(context, block_prefix(block) + "experts_gate_up"),
      down_(context, block_prefix(block) + "experts_down") {}

void RoutedExperts::note_load(const Dispatch& dispatch, const Tensor& input, RoutingTally& tally) const {
  const auto rows = static_cast<double>(dispatch.offsets().back());
  const double even =
      spec_.even_rows(tensor_rank(groups_.mesh)) * static_cast<double>(tally.micro_batch_tokens);
  if (rows <= kPlannedExpertLoad * even) return;
  if (rows > tally.fullest_load * even)
    std::tie(tally.fullest_load, tally.fullest_block) = std::pair(rows / even, block_);
  // A host promises more memory than it has, and kills a process that takes it, without a word of why.
  const double unplanned_bytes =
      (rows - kPlannedExpertLoad * even) * (4 * input.size(1) + 3 * spec_.size) * input.element_size();
  if (device_.is_cpu() && unplanned_bytes > static_cast<double>(available_memory_bytes()))
    throw std::bad_alloc();
}

RoutedExperts::Projected RoutedExperts::project(const Tensor& input, Tensor router_input,
                                                const MicroBatch& batch, std::any& decided) const {
  Router::Decision decision =
      decided.has_value() ? std::any_cast<Routes&>(decided).decision : Router::Decision();
  Projected projected{router_.scores(std::exchange(router_input, {}), batch, decision)};
  if (!decided.has_value()) {
    const Routes& routes =
        decided.emplace<Routes>(Routes{decision, {decision.experts, slots_, device_, groups_.expert}});
    if (batch.tally != nullptr) note_load(routes.dispatch, input, *batch.tally);
  }
  const Dispatch& dispatch = std::any_cast<Routes&>(decided).dispatch;
  std::tie(projected.rows, projected.weights) =
      dispatch.send(input, router_.weights(projected.scores, decision));
  projected.gate_up = gate_up_.forward(projected.rows, dispatch.offsets());
  return projected;
}

Tensor RoutedExperts::forward(const Projected& projected, const std::any& decided) const {
  const Dispatch& dispatch = std::any_cast<const Routes&>(decided).dispatch;
  Tensor rows = down_.forward(kernels_.expert_activation(projected.gate_up, projected.weights, spec_.gating),
                              dispatch.offsets(), projected.weights);
  return dispatch.collect(std::move(rows));
}

// Turns the projection into its gradient, and the activation's gradient into the activation.
Tensor RoutedExperts::backward_input(Tensor gradient, const MicroBatch& batch, const Projected& projected,
                                     const std::any& decided, Kept& kept) const {
  const auto& [decision, dispatch] = std::any_cast<const Routes&>(decided);
  kept.gradient = dispatch.send(std::exchange(gradient, {}));
  kept.activated = down_.backward_input(kept.gradient, dispatch.offsets());
  Tensor sums =
      kernels_.expert_activation_backward(kept.activated, projected.gate_up, projected.weights, spec_.gating);
  down_.add_bias_weights_gradient(sums, kept.gradient, dispatch.offsets());
  AsyncTensor returning = dispatch.start_returning(std::move(sums));
  Tensor rows = gate_up_.backward_input(projected.gate_up, dispatch.offsets());
  kept.logits_gradient = router_.logits_gradient(dispatch.collect_choices(std::move(returning)),
                                                 projected.scores, decision, batch);
  return dispatch.collect(std::move(rows));
}

void RoutedExperts::backward_weight(const Projected& projected, const std::any& decided,
                                    const Kept& kept) const {
  const std::span<const int64_t> offsets = std::any_cast<const Routes&>(decided).dispatch.offsets();
  down_.backward_weight(kept.gradient, kept.activated, offsets, projected.weights);
  gate_up_.backward_weight(projected.gate_up, projected.rows, offsets);
}

}  // namespace keel
