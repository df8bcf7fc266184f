// One residual branch of a block: a sublayer, the norms around it, and the tensor group's collectives. A
// norm's result is never kept for the backward pass: it costs less to compute again than to hold.
#pragma once

#include "engine/layers/sublayer.h"

namespace keel {

// The residual stream on its way into a branch.
struct Hidden {
  Tensor value;
  Tensor normed;  // by that branch's norm, if the branch before has made it along with its sum
};

class Branch {
 public:
  struct Saved {
    Tensor input;
    SublayerSaved sublayer;
    Tensor output;           // the sublayer's, for the norm after it
    Tensor output_gradient;  // for all tokens
  };

  Branch(const BranchSpec& spec, const LayerContext& context, int64_t block, int64_t dropout_site);

  // `next` is the branch that takes the result, if any.
  Hidden forward(Hidden input, const Tensor& residual, const MicroBatch& batch, Saved& saved,
                 const Branch* next = nullptr) const;
  // Makes again what backward needs, from the input alone.
  void recompute(const Tensor& input, const MicroBatch& batch, Saved& saved) const;
  // The input's gradient plus `skip`, which is what reaches it by other paths. Without `with_weights`,
  // backward_weight is still to be called.
  Tensor backward(const Tensor& gradient, const Tensor& skip, const MicroBatch& batch, Saved& saved,
                  bool with_weights) const;
  void backward_weight(const MicroBatch& batch, const Saved& saved) const;

 private:
  Tensor pre_norm(const Tensor& x) const;
  void project(Tensor normed, const MicroBatch& batch, Saved& saved) const;
  Tensor output_gradient(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const;
  AsyncTensor regather_input(const Saved& saved) const;

  const Kernels& kernels_;
  TensorParallel tensor_;
  std::optional<Norm> pre_norm_, post_norm_;
  std::unique_ptr<Sublayer> sublayer_;
  double scale_;
  int64_t dropout_site_;
  bool needs_whole_forward_;
};

// The gradient of the first argument of Kernels::dropout_add. It may be `gradient` itself.
Tensor dropout_gradient(const Kernels& kernels, const Tensor& gradient, double scale, const Dropout& dropout);

}  // namespace keel
