#include "engine/train/balancer.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"

namespace keel {

Balancer::Balancer(Model& model, const ExpertsSpec& experts, double strength, int64_t micro_batch_tokens)
    : model_(model),
      strength_(strength),
      sums_(at::zeros({1 + std::ssize(model.spec().blocks) * experts.count},
                      model.device().fp32().dtype(at::kDouble))),
      tally_{strength / static_cast<double>(std::ranges::count_if(model.spec().blocks, &BlockSpec::experts)),
             sums_.slice(0, 0, 1), sums_.slice(0, 1).view({-1, experts.count}), micro_batch_tokens} {}

RoutingTally* Balancer::start_step() {
  sums_.zero_();
  tally_.fullest_load = 0;
  return &tally_;
}

Tensor Balancer::finish_step() {
  const Groups& groups = model_.groups();
  for (const Group* group : {&groups.tensor, &groups.pipeline, &groups.data})
    group->all_reduce({sums_}).wait();
  const Tensor loads = tally_.counts.amax(1) / tally_.counts.mean(1).clamp_min_(1e-9);
  return at::stack({tally_.loss[0] * tally_.balance, loads.max()});
}

void Balancer::update_biases(const Optimizer& optimizer) const {
  for (const Parameters::Slot& slot : model_.parameters().slots()) {
    const LocalParameter& parameter = slot.parameter;
    if (strength_ == 0 || parameter.frozen || !parameter.name.ends_with(".selection_bias")) continue;
    const Tensor counts = tally_.counts[parameter.layer - 1];
    const Tensor signs = (counts.sum() - counts * counts.size(0)).sign_().to(at::kFloat);
    for (const LocalPart& part : parameter.owned_parts()) {
      const Tensor biases = slot.numbers(slot.values, part);
      optimizer.change(biases,
                       [&] { biases.add_(signs.narrow(0, part.box.first_row, part.box.rows), strength_); });
    }
  }
}

void Balancer::blame_imbalance() const {
  if (tally_.fullest_load == 0) return;
  fail(
      "out of memory: the router of layer {} sent this rank's experts {:.1f} times their even share of "
      "tokens, and "
      "memory was planned for {:g} times; lower train.micro_batch or parallel.expert, or set train.recompute "
      "= \"full\"",
      tally_.fullest_block, tally_.fullest_load, kPlannedExpertLoad);
}

}  // namespace keel
