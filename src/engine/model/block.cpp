// A transformer block. Norms and activations are never kept for the backward pass: they cost less to compute
// again than to hold.
#include "engine/model/attention_branch.h"

namespace keel {
namespace {

// The second half of a block: x + down(activation(widen(norm(x)))).
class MlpBranch {
 public:
  struct Kept {
    Tensor x;
    Tensor wide;  // may be dropped; backward turns it into its gradient
    // From backward for backward_weight.
    Tensor active, down_gradient;
  };

  MlpBranch(const LayerContext& context, int64_t block)
      : spec_(context.spec),
        kernels_(context.kernels),
        widen_(context, fmt::format("blocks.{}.mlp_norm", block), fmt::format("blocks.{}.widen", block)),
        down_(context, fmt::format("blocks.{}.down", block), 2 * block + 2) {}

  const Norm& norm() const { return widen_.norm(); }

  Tensor forward(const Tensor& x, Tensor normed, const MicroBatch& batch, Kept& kept) const {
    kept = {.x = x, .wide = widen_.forward(x, batch, std::move(normed))};
    return down_.forward(kernels_.activate(kept.wide, spec_.activation, spec_.gated), x, batch);
  }

  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Kept& kept, bool with_weights) const {
    if (!kept.wide.defined()) kept.wide = widen_.forward(kept.x, batch);
    kept.down_gradient = down_.product_gradient(gradient, batch);
    Arriving normed = with_weights ? widen_.product_input(kept.x) : Arriving();
    kept.active = down_.backward_input(kept.down_gradient, batch);
    kernels_.activate_backward(kept.active, kept.wide, spec_.activation, spec_.gated);
    return widen_.backward_input(kept.wide, kept.x, gradient, batch, [&] {
      if (with_weights) backward_weight(batch, kept, std::move(normed));
    });
  }

  void backward_weight(const MicroBatch& batch, const Kept& kept) const {
    backward_weight(batch, kept, widen_.product_input(kept.x));
  }

 private:
  void backward_weight(const MicroBatch& batch, const Kept& kept, Arriving normed) const {
    down_.backward_weight(kept.down_gradient, kept.active, batch);
    widen_.backward_weight(kept.wide, std::move(normed), batch);
  }

  const ModelSpec& spec_;
  const Kernels& kernels_;
  BranchStart widen_;
  BranchEnd down_;
};

class Block : public Layer {
 public:
  Block(const LayerContext& context, int64_t index)
      : attention_(context, index), mlp_(context, index), recompute_(context.recompute) {}

  Tensor forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const override {
    Kept kept;
    NextNorm next{mlp_.norm()};
    const Tensor halfway = attention_.forward(x, batch, kept.attention, &next);
    Tensor y = mlp_.forward(halfway, std::move(next.normed), batch, kept.mlp);
    if (recompute_ == Recompute::kSelective) kept = {{x, kept.attention.attended}, {kept.mlp.x}};
    if (recompute_ == Recompute::kFull) kept = {{x}, {}};
    if (saved != nullptr) *saved = std::move(kept);
    return y;
  }

  Tensor backward_input(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const override {
    return go_back(gradient, batch, std::any_cast<Kept&>(saved), false);
  }

  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const override {
    return go_back(gradient, batch, std::any_cast<Kept&>(saved), true);
  }

  void backward_weight(const MicroBatch& batch, Saved& saved) const override {
    const Kept& kept = std::any_cast<Kept&>(saved);
    attention_.backward_weight(batch, kept.attention);
    mlp_.backward_weight(batch, kept.mlp);
  }

 private:
  struct Kept {
    AttentionBranch::Kept attention;
    MlpBranch::Kept mlp;
  };

  Tensor go_back(const Tensor& gradient, const MicroBatch& batch, Kept& kept, bool with_weights) const {
    if (!kept.mlp.x.defined())
      kept.mlp.x = attention_.forward(Tensor(kept.attention.x), batch, kept.attention);
    const Tensor halfway = mlp_.backward(gradient, batch, kept.mlp, with_weights);
    if (with_weights) kept.mlp = {};
    return attention_.backward(halfway, batch, kept.attention, with_weights);
  }

  AttentionBranch attention_;
  MlpBranch mlp_;
  Recompute recompute_;
};

}  // namespace

std::unique_ptr<Layer> make_block(const LayerContext& context, int64_t index) {
  return std::make_unique<Block>(context, index);
}

}  // namespace keel
