#include "model/block_work.h"

namespace keel {
namespace {

// Full recomputation repeats all but the last branch wholly, as their results are the next ones' inputs.
void add_branch(BlockWork& work, const BranchSpec& branch, bool is_last, int64_t hidden_size,
                const BlockSetting& setting) {
  using Kind = Collective::Kind;
  const SublayerCost cost = branch.cost(hidden_size, setting.rank);
  const Footprint stream{hidden_size};
  const auto add = [&](std::vector<Collective>& list, Kind kind, Footprint size) {
    const int64_t ranks = kind == Kind::kAllToAll ? setting.rank.expert_size : setting.rank.size;
    if (ranks > 1 && !size.empty()) list.push_back({kind, size});
  };
  const auto gather = [&](std::vector<Collective>& list) {
    if (setting.sequence_parallel) add(list, Kind::kAllGather, stream);
  };
  const Kind reduction = setting.sequence_parallel ? Kind::kReduceScatter : Kind::kAllReduce;
  const auto project = [&](PassWork& pass) {
    gather(pass.collectives);
    pass.matmuls.insert(pass.matmuls.end(), cost.input_projections.begin(), cost.input_projections.end());
    add(pass.collectives, Kind::kAllReduce, cost.all_reduced);
    add(pass.collectives, Kind::kAllToAll, cost.dispatched);
  };
  const auto finish = [&](PassWork& pass) {
    if (cost.attention) pass.attention.push_back(*cost.attention);
    if (cost.delta_rule) pass.delta_rules.push_back(*cost.delta_rule);
    pass.matmuls.insert(pass.matmuls.end(), cost.output_projections.begin(), cost.output_projections.end());
    add(pass.collectives, Kind::kAllToAll, cost.combined);
    add(pass.collectives, Kind::kAllReduce, cost.output_reduced);
    add(pass.collectives, reduction, stream);
  };

  project(work.forward);
  finish(work.forward);
  if (setting.recompute != Recompute::kNone) project(work.recompute);
  if (setting.recompute == Recompute::kFull && (!is_last || branch.needs_whole_forward(cost)))
    finish(work.recompute);

  gather(work.backward);
  add(work.backward, Kind::kAllReduce, cost.all_reduced);
  for (const Footprint& size : {cost.combined, cost.dispatched}) add(work.backward, Kind::kAllToAll, size);
  add(work.input_gradient_sums, reduction, stream);
  gather(work.input_gathers);

  // A norm reads and writes the stream twice forward and four times backward, and the residual sum thrice.
  const int64_t norms = (branch.pre_norm ? 1 : 0) + (branch.post_norm ? 1 : 0);
  const int64_t masks = setting.has_dropout ? 1 : 0;
  const double rows = static_cast<double>(hidden_size) / (setting.sequence_parallel ? setting.rank.size : 1);
  work.pointwise_forward += (3 + 2 * norms + masks) * rows + cost.pointwise_forward;
  work.pointwise_backward += (3 + 4 * norms + 2 * masks) * rows + cost.pointwise_backward;
}

}  // namespace

int64_t PassWork::matmul_size() const {
  int64_t size = 0;
  for (const Matmul& matmul : matmuls) size += matmul.size();
  return size;
}

BlockWork block_work(const BlockSpec& block, int64_t hidden_size, const BlockSetting& setting) {
  BlockWork work;
  const std::vector<const BranchSpec*> branches = block.branches();
  for (const BranchSpec* branch : branches)
    add_branch(work, *branch, branch == branches.back(), hidden_size, setting);
  return work;
}

}  // namespace keel
