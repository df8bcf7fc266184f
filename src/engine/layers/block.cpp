// A transformer block: a mixer and a feed-forward branch, one after the other or side by side.
#include "engine/layers/branch.h"

namespace keel {
namespace {

class Block : public Layer {
 public:
  Block(const BlockSpec& spec, const LayerContext& context, int64_t index)
      : mixer_(spec.mixer, context, index, 2 * index + 1),
        feed_forward_(spec.feed_forward, context, index, 2 * index + 2),
        is_parallel_(spec.residual == Residual::kParallel),
        recompute_(context.recompute) {}

  Tensor forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const override {
    Kept kept;
    Hidden hidden = mixer_.forward({x}, x, batch, kept.mixer, is_parallel_ ? nullptr : &feed_forward_);
    const Tensor residual = hidden.value;
    Tensor y = feed_forward_
                   .forward(is_parallel_ ? Hidden{x} : std::move(hidden), residual, batch, kept.feed_forward)
                   .value;
    if (recompute_ == Recompute::kSelective) {
      kept.mixer.sublayer.projected.reset();
      kept.feed_forward.sublayer.projected.reset();
    }
    if (recompute_ == Recompute::kFull) kept = {.mixer = {.input = x}};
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
    mixer_.backward_weight(batch, kept.mixer);
    feed_forward_.backward_weight(batch, kept.feed_forward);
  }

 private:
  struct Kept {
    Branch::Saved mixer, feed_forward;
  };

  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Kept& kept, bool with_weights) const {
    if (recompute_ == Recompute::kFull) {
      const Tensor x = kept.mixer.input;
      Tensor input = mixer_.forward({x}, x, batch, kept.mixer).value;
      if (is_parallel_) input = x;
      feed_forward_.recompute(input, batch, kept.feed_forward);
    }
    const Tensor hidden = feed_forward_.backward(gradient, gradient, batch, kept.feed_forward, with_weights);
    if (with_weights) kept.feed_forward = {};
    return mixer_.backward(is_parallel_ ? gradient : hidden, hidden, batch, kept.mixer, with_weights);
  }

  Branch mixer_, feed_forward_;
  bool is_parallel_;
  Recompute recompute_;
};

}  // namespace

std::unique_ptr<Layer> make_block(const LayerContext& context, int64_t index) {
  return std::make_unique<Block>(context.spec.blocks[index], context, index);
}

}  // namespace keel
