#include "model/block_work.h"

namespace keel {
namespace {

class BranchWork {
 public:
  BranchWork(const BranchSpec& branch, int64_t hidden_size, const BlockSetting& setting)
      : branch_(branch),
        cost_(branch.cost(hidden_size, setting.rank)),
        setting_(setting),
        stream_{hidden_size} {}

  // Full recomputation repeats a mixer wholly, as its result is the next branch's input.
  void add_to(BlockWork& work, bool is_mixer) const {
    project(work.forward);
    finish(work.forward);
    if (setting_.recompute != Recompute::kNone) project(work.recompute);
    if (setting_.recompute == Recompute::kFull && (is_mixer || branch_.needs_whole_forward(cost_)))
      finish(work.recompute);

    gather(work.backward);
    all_reduce(work.backward, cost_.all_reduced);
    reduce(work.input_gradient_sums);
    gather(work.input_gathers);

    // A norm reads and writes the stream twice forward and four times backward, and the residual sum thrice.
    const int64_t norms = (branch_.pre_norm ? 1 : 0) + (branch_.post_norm ? 1 : 0);
    const int64_t masks = setting_.has_dropout ? 1 : 0;
    const double rows =
        static_cast<double>(stream_.numbers) / (setting_.sequence_parallel ? setting_.rank.size : 1);
    work.pointwise_forward += (3 + 2 * norms + masks) * rows + cost_.pointwise_forward;
    work.pointwise_backward += (3 + 4 * norms + 2 * masks) * rows + cost_.pointwise_backward;
  }

 private:
  void project(PassWork& pass) const {
    gather(pass.collectives);
    pass.matmuls.insert(pass.matmuls.end(), cost_.input_projections.begin(), cost_.input_projections.end());
    all_reduce(pass.collectives, cost_.all_reduced);
  }

  void finish(PassWork& pass) const {
    if (cost_.attention) pass.attention.push_back(*cost_.attention);
    pass.matmuls.push_back(cost_.output_projection);
    reduce(pass.collectives);
  }

  bool splits_tokens() const { return setting_.sequence_parallel && setting_.rank.size > 1; }

  void all_reduce(std::vector<Collective>& list, Footprint size) const {
    if (setting_.rank.size > 1 && !size.empty()) list.push_back({Collective::Kind::kAllReduce, size});
  }

  void gather(std::vector<Collective>& list) const {
    if (splits_tokens()) list.push_back({Collective::Kind::kAllGather, stream_});
  }

  void reduce(std::vector<Collective>& list) const {
    if (splits_tokens()) {
      list.push_back({Collective::Kind::kReduceScatter, stream_});
    } else {
      all_reduce(list, stream_);
    }
  }

  const BranchSpec& branch_;
  SublayerCost cost_;
  const BlockSetting& setting_;
  Footprint stream_;
};

}  // namespace

int64_t PassWork::matmul_size() const {
  int64_t size = 0;
  for (const Matmul& matmul : matmuls) size += matmul.size();
  return size;
}

BlockWork block_work(const BlockSpec& block, int64_t hidden_size, const BlockSetting& setting) {
  BlockWork work;
  BranchWork(block.mixer, hidden_size, setting).add_to(work, true);
  BranchWork(block.feed_forward, hidden_size, setting).add_to(work, false);
  return work;
}

}  // namespace keel
