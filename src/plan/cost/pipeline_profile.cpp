#include "plan/cost/pipeline_profile.h"

#include <algorithm>
#include <ranges>

#include "base/units.h"
#include "layout/rank_share.h"
#include "layout/schedule.h"
#include "plan/cost/pipeline_clock.h"

namespace keel {
namespace {

using Kind = Action::Kind;

// In blocks, by their products alone.
double head_cost(const Shape& shape) { return shape.parameters.head / shape.parameters.block; }

void keep_if_notable(std::vector<RankLoad>& loads, const RankLoad& load) {
  if (std::ranges::any_of(loads, [&](const RankLoad& other) { return other.covers(load); })) return;
  std::erase_if(loads, [&](const RankLoad& other) { return other.rank > 0 && load.covers(other); });
  loads.push_back(load);
}

// Follows ranks through their passes layer by layer, as the ledger does, but counts blocks instead of bytes.
class MomentFinder {
 public:
  explicit MomentFinder(const std::vector<int64_t>& stage_blocks) : stage_blocks_(stage_blocks) {}

  void follow(const RankLoad& rank, const std::vector<Pass>& order,
              const std::vector<int64_t>& message_balances) {
    now_ = rank;
    sending_ = Moment::kNoLayer;
    for (size_t i = 0; i < order.size(); ++i) {
      const Pass& pass = order[i];
      now_.messages += message_balances[i] - (i == 0 ? 0 : message_balances[i - 1]);
      if (pass.kind == Kind::kForward) {
        forward(pass.stage);
      } else {
        backward(pass.stage, pass.kind != Kind::kBackwardWeight, pass.kind != Kind::kBackwardInput);
      }
    }
  }

  std::vector<Moment> moments() const {
    std::vector<Moment> all;
    for (const std::vector<Moment>& alike : found_) all.insert(all.end(), alike.begin(), alike.end());
    return all;
  }

 private:
  static constexpr int64_t kGatherings = 3;

  void note(Moment::Work work, int64_t gathered_blocks) {
    std::vector<Moment>& alike =
        found_[(work * int64_t{Moment::kLayers} + sending_) * kGatherings + gathered_blocks];
    for (const Moment& other : std::views::reverse(alike)) {
      if (other.load.covers(now_)) return;
    }
    std::erase_if(alike, [&](const Moment& other) { return now_.covers(other.load); });
    alike.push_back({now_, work, sending_, gathered_blocks});
  }

  void forward(int64_t stage) {
    const int64_t count = stage_blocks_[stage];
    const bool is_last = stage + 1 == std::ssize(stage_blocks_);
    ++now_.passes;
    if (stage == 0) {
      note(Moment::kLookUp, std::min<int64_t>(count, 1));
      ++now_.messages;
    }
    if (count > 1) {
      // The last block but one is the last to have another fetched beside it.
      now_.kept_blocks += count - 2;
      note(Moment::kForward, 2);
      ++now_.kept_blocks;
    }
    if (count > 0) {
      note(is_last ? Moment::kBeforeHead : Moment::kForward, 1);
      ++now_.kept_blocks;
    }
    if (!is_last) return;
    note(Moment::kHead, 0);
    sending_ = Moment::kHeadLayer;
  }

  void backward(int64_t stage, bool inputs, bool weights) {
    const int64_t count = stage_blocks_[stage];
    for (int64_t left = count; left > 0; --left) {
      // Memory changes evenly in between.
      if (left <= 2 || left > count - 2) {
        const Moment::Work half = inputs ? Moment::kInput : Moment::kWeight;
        note(inputs && weights ? Moment::kBackward : half, inputs ? std::min<int64_t>(left, 2) : 0);
      }
      if (inputs) {
        --now_.kept_blocks;
        ++now_.deferred_blocks;
      }
      if (weights) {
        --now_.deferred_blocks;
        sending_ = Moment::kBlockLayer;
      }
    }
    if (!weights) return;
    if (stage == 0) {
      note(Moment::kEmbedding, 0);
      sending_ = Moment::kEmbeddingLayer;
      --now_.messages;
    }
    --now_.passes;
  }

  const std::vector<int64_t>& stage_blocks_;
  RankLoad now_;
  Moment::Layer sending_ = Moment::kNoLayer;
  std::array<std::vector<Moment>, kGatherings * Moment::kWorks * Moment::kLayers> found_;
};

// The blocks of each rank.
std::vector<int64_t> foreign_cut(const Framework& framework, const Shape& shape, int64_t ranks) {
  std::vector<int64_t> blocks(ranks);
  if (framework.cuts_by_cost) {
    // A rank takes blocks until it has passed its share of the cost.
    const double share = (shape.blocks + head_cost(shape)) / ranks;
    for (int64_t block = 1, rank = 0; block <= shape.blocks; ++block) {
      ++blocks[rank];
      if (block > share * (rank + 1) && rank + 1 < ranks) ++rank;
    }
    return blocks;
  }
  // Where the blocks do not divide evenly, the embedding and the head each stand for one.
  const int64_t ends = shape.blocks % ranks == 0 ? 0 : 1;
  for (int64_t rank = 0; rank < ranks; ++rank)
    blocks[rank] = even_share(shape.blocks + 2 * ends, ranks, rank).count;
  blocks.front() -= ends;
  blocks.back() = std::max<int64_t>(blocks.back() - ends, 0);
  return blocks;
}

}  // namespace

double RankLoad::parameters(const ParameterCounts& counts) const {
  if (has_embedding && has_head) return counts.all;
  return blocks * counts.block + (has_embedding ? counts.embedding : 0) + (has_head ? counts.head : 0);
}

bool RankLoad::covers(const RankLoad& other) const {
  // A block keeps at least its input, which is as large as a message.
  const int64_t more_blocks = kept_blocks + deferred_blocks - other.kept_blocks - other.deferred_blocks;
  return more_blocks >= std::max<int64_t>(other.messages - messages, 0) &&
         deferred_blocks >= other.deferred_blocks && blocks >= other.blocks &&
         has_embedding >= other.has_embedding && has_head >= other.has_head;
}

int64_t distinct_micro_batches(const Layout& layout, int64_t micro_batches) {
  if (layout.pipeline == 1) return std::min<int64_t>(micro_batches, 2);
  return std::min(micro_batches, 3 * layout.pipeline + micro_batches % layout.pipeline);
}

PipelineProfile engine_profile(const ModelSpec& spec, const Shape& shape, const Layout& layout,
                               int64_t micro_batches) {
  micro_batches = distinct_micro_batches(layout, micro_batches);
  const Mesh mesh(layout.parallel());
  const int64_t ranks = layout.pipeline;
  std::vector<int64_t> blocks;
  for (const Range& stage : balance_stages(spec, mesh)) blocks.push_back(stage.count);
  --blocks.front();
  --blocks.back();
  const std::vector<std::vector<Pass>> orders = order_passes(mesh, micro_batches);

  PipelineProfile profile;
  std::vector<int64_t> rank_blocks(ranks);
  for (size_t stage = 0; stage < blocks.size(); ++stage) rank_blocks[stage % ranks] += blocks[stage];
  MomentFinder finder(blocks);
  const PipelineClock exchanges(orders, std::vector<PassTimes>(blocks.size()), micro_batches);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const RankLoad load{rank, rank == 0, rank == ranks - 1, rank_blocks[rank]};
    keep_if_notable(profile.loads, load);
    finder.follow(load, orders[rank], exchanges.message_balances(orders[rank]));
  }
  profile.moments = finder.moments();
  if (ranks == 1) return profile;

  const double head = (shape.trains_head() ? 3 : 2) * head_cost(shape);
  const double weight = shape.is_frozen() ? 0.1 : 1;
  const auto idle = [&](double input) {
    const double block = 1 + input + weight;
    const double busiest = std::max(block * std::ranges::max(rank_blocks), block * rank_blocks.back() + head);
    const double mean = (block * std::ssize(spec.blocks) + head) / ranks;
    // A block's forward pass takes 1. The head computes its gradients with the loss.
    std::vector<PassTimes> times;
    for (const double count : blocks) times.push_back({count, count * input, count * weight});
    times.back().forward += head;
    return std::max(PipelineClock(orders, times, micro_batches).end() - micro_batches * busiest, 0.0) / mean;
  };
  profile.idle.fill(idle(1));
  // Only a schedule that splits the backward pass cares how long its halves are.
  if (layout.schedule == Schedule::kZeroBubble) {
    profile.idle[static_cast<size_t>(Recompute::kSelective)] =
        profile.idle[static_cast<size_t>(Recompute::kFull)] = idle(1.7);
  }
  return profile;
}

PipelineProfile foreign_profile(const Framework& framework, const Shape& shape, const Layout& layout,
                                int64_t micro_batches) {
  const int64_t ranks = layout.pipeline;
  const int64_t chunks = ranks > 1 ? layout.chunks : 1;
  const std::vector<int64_t> blocks = foreign_cut(framework, shape, ranks);
  PipelineProfile profile;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const int64_t later = ranks - 1 - rank;
    const int64_t passes =
        std::min(1 + (chunks == 1 ? later : 2 * later + (chunks - 1) * ranks), micro_batches * chunks);
    keep_if_notable(profile.loads, {rank, rank == 0, later == 0, blocks[rank], passes,
                                    ceil_div(passes * blocks[rank], chunks)});
  }
  // With fewer micro-batches than ranks, each waits for its way round before its next chunk.
  const double waits = (ranks - 1) + (chunks - 1) * std::max<int64_t>(ranks - micro_batches, 0);
  profile.idle.fill(waits / chunks);
  return profile;
}

}  // namespace keel
