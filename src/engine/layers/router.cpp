#include "engine/layers/router.h"

namespace keel {
namespace {

// As in DeepSeek's own code, it keeps sigmoids that are all 0 from giving NaN.
constexpr double kLeastSum = 1e-20;

Tensor top_indices(const Tensor& x, int64_t count) { return std::get<1>(x.topk(count, -1)); }

}  // namespace

Router::Router(const ExpertsSpec& spec, const LayerContext& context, int64_t block)
    : spec_(spec),
      block_(block),
      keeps_tally_(context.groups.tensor.index() == 0),
      logit_scale_(spec.norms ? 1 / std::sqrt(static_cast<double>(context.spec.hidden_size)) : 1),
      linear_(context, block_prefix(block) + "router"),
      selection_bias_(context.parameters.weight(block_prefix(block) + "selection_bias")),
      expert_scale_(context.parameters.weight(block_prefix(block) + "expert_scale")) {}

Tensor Router::scores(const Tensor& input, const MicroBatch& batch, Decision& decision) const {
  const Tensor logits = linear_.forward(input.to(at::kFloat), batch);
  if (logit_scale_ != 1) logits.mul_(logit_scale_);
  Tensor scores = is_sigmoid() ? logits.sigmoid() : logits.softmax(1);
  if (decision.experts.defined()) return scores;
  decision.experts = is_sigmoid() ? choose_within_groups(scores) : top_indices(logits, spec_.top_k);
  if (batch.tally != nullptr && keeps_tally_) tally(scores, batch, decision);
  return scores;
}

Tensor Router::choose_within_groups(const Tensor& scores) const {
  const RouterSpec& router = spec_.router;
  const Tensor grouped = (scores + selection_bias_.value).unflatten(1, {router.groups, -1});
  if (router.top_groups < router.groups) {
    const Tensor best = std::get<0>(grouped.topk(2, 2)).sum(2);
    const Tensor is_out =
        best.new_ones(best.sizes(), at::kBool).scatter_(1, top_indices(best, router.top_groups), 0);
    grouped.masked_fill_(is_out.unsqueeze(2), -INFINITY);
  }
  return top_indices(grouped.flatten(1), spec_.top_k);
}

// A sequence's loss is the number of experts times the sum, over them, of the share of its tokens that chose
// one and of their mean score for it (arXiv 2101.03961). So it depends on no other sequence.
void Router::tally(const Tensor& scores, const MicroBatch& batch, Decision& decision) const {
  const Tensor cells = (batch.sequence_of_row.unsqueeze(1) * spec_.count + decision.experts).flatten();
  // Sums of ones are exact in any order.
  const Tensor counts = scores.new_zeros({batch.sequence_weights.size(0), spec_.count});
  counts.view(-1).index_add_(0, cells, scores.new_ones({1}).expand(cells.sizes()));
  batch.tally->counts[block_].add_(counts.slice(0, 0, -1).sum(0));
  if (is_sigmoid() || batch.tally->balance == 0) return;
  batch.context.group().all_reduce({counts}).wait();
  counts.mul_(batch.sequence_weights.unsqueeze(1) * spec_.count);
  batch.tally->loss.add_(counts.index_select(0, batch.sequence_of_row).mul_(scores).sum(1).sum(at::kDouble));
  decision.pressure = counts.mul_(batch.tally->balance * batch.loss_weight);
}

Tensor Router::weights(const Tensor& scores, const Decision& decision) const {
  Tensor weights = scores.gather(1, decision.experts);
  if (spec_.router.normalizes) weights.div_(weights.sum(1, true).add_(kLeastSum));
  if (expert_scale_.value.defined()) weights.mul_(expert_scale_.value.take(decision.experts));
  return weights.mul_(spec_.router.scale);
}

Tensor Router::logits_gradient(Tensor gradient, const Tensor& scores, const Decision& decision,
                               const MicroBatch& batch) const {
  const Tensor chosen = scores.gather(1, decision.experts);
  const Tensor sums = chosen.sum(1, true).add_(kLeastSum);
  if (spec_.router.normalizes) chosen.div_(sums);
  const auto spread = [&](const Tensor& x) {
    return scores.new_zeros(scores.sizes()).scatter_(1, decision.experts, x);
  };
  gradient.mul_(spec_.router.scale);
  if (expert_scale_.gradient.defined()) expert_scale_.gradient.add_(spread(gradient * chosen).sum(0));
  if (expert_scale_.value.defined()) gradient.mul_(expert_scale_.value.take(decision.experts));
  if (spec_.router.normalizes) gradient.sub_((gradient * chosen).sum(1, true)).div_(sums);

  gradient = spread(gradient);
  if (decision.pressure.defined()) gradient.add_(decision.pressure.index_select(0, batch.sequence_of_row));
  gradient.mul_(scores);
  // The slope of a sigmoid s is s (1 - s), and a softmax takes its mean off each.
  gradient.addcmul_(scores, is_sigmoid() ? gradient : gradient.sum(1, true), -1);
  return logit_scale_ == 1 ? gradient : gradient.mul_(logit_scale_);
}

void Router::backward_weight(const Tensor& logits_gradient, const Tensor& input,
                             const MicroBatch& batch) const {
  if (trains()) linear_.backward_weight(logits_gradient, input.to(at::kFloat), batch);
}

}  // namespace keel
