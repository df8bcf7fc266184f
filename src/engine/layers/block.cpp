// A transformer block: its branches, one after the other or side by side.
#include "engine/layers/branch.h"

namespace keel {
namespace {

class Block : public Layer {
 public:
  Block(const BlockSpec& spec, const LayerContext& context, int64_t index)
      : scale_(context.parameters.weight(block_prefix(index) + "scale")),
        is_parallel_(spec.residual == Residual::kParallel),
        recompute_(context.recompute) {
    // The embedding has the first site of dropout, and third branches have the last ones.
    const std::array sites = {2 * index + 1, 2 * index + 2, 2 * head_layer(context.spec) + index};
    for (const BranchSpec* branch : spec.branches())
      branches_.emplace_back(*branch, context, index, sites.at(branches_.size()));
  }

  Tensor forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const override {
    Kept kept(branches_.size());
    Tensor y = run_branches(branches_.size(), x, batch, kept);
    if (scale_.value.defined()) y.mul_(scale_.value);
    for (Branch::Saved& own : kept) {
      if (recompute_ == Recompute::kSelective) own.sublayer.projected.reset();
      if (recompute_ == Recompute::kFull)
        own = {.input = &own == kept.data() ? x : Tensor(), .sublayer = {std::move(own.sublayer.decided)}};
    }
    if (saved != nullptr) *saved = std::move(kept);
    return y;
  }

  Tensor backward_input(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const override {
    return backward(gradient, batch, std::any_cast<Kept&>(saved), false);
  }

  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const override {
    return backward(gradient, batch, std::any_cast<Kept&>(saved), true);
  }

  void backward_weight(const MicroBatch& batch, Saved& saved) const override {
    const Kept& kept = std::any_cast<Kept&>(saved);
    for (size_t i = 0; i < kept.size(); ++i) branches_[i].backward_weight(batch, kept[i]);
  }

 private:
  using Kept = std::vector<Branch::Saved>;

  // The stream after the first `count` branches.
  Tensor run_branches(size_t count, const Tensor& x, const MicroBatch& batch, Kept& kept) const {
    Hidden hidden{x};
    for (size_t i = 0; i < count; ++i) {
      const Tensor residual = hidden.value;
      const Branch* next = is_parallel_ || i + 1 == count ? nullptr : &branches_[i + 1];
      hidden =
          branches_[i].forward(is_parallel_ ? Hidden{x} : std::move(hidden), residual, batch, kept[i], next);
    }
    return hidden.value;
  }

  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Kept& kept, bool with_weights) const {
    if (scale_.value.defined()) gradient.mul_(scale_.value);
    if (recompute_ == Recompute::kFull) {
      const Tensor x = kept[0].input;
      Tensor input = run_branches(kept.size() - 1, x, batch, kept);
      if (is_parallel_) input = x;
      branches_.back().recompute(input, batch, kept.back());
    }
    Tensor stream = gradient;
    for (size_t i = kept.size(); i-- > 0;) {
      Tensor earlier =
          branches_[i].backward(is_parallel_ ? gradient : stream, stream, batch, kept[i], with_weights);
      if (with_weights) kept[i] = {};
      stream = std::move(earlier);
    }
    return stream;
  }

  std::vector<Branch> branches_;
  const Weight& scale_;
  bool is_parallel_;
  Recompute recompute_;
};

}  // namespace

std::unique_ptr<Layer> make_block(const LayerContext& context, int64_t index) {
  return std::make_unique<Block>(context.spec.blocks[index], context, index);
}

}  // namespace keel
