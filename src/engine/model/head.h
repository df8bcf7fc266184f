// The last layer: the final norm, the logits and the cross-entropy. It holds the logits of one chunk of
// tokens at a time, and so computes their gradients with the loss.
#pragma once

#include "engine/model/linear.h"

namespace keel {

class Head : public Layer {
 public:
  explicit Head(const LayerContext& context);

  // The sum of the labels' losses, as an fp64 scalar.
  Tensor forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const override;
  // Takes no gradient.
  Tensor backward_input(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const override;
  void backward_weight(const MicroBatch& /*batch*/, Saved& /*saved*/) const override {}

  // In fp32, for a few tokens.
  Tensor logits(const Tensor& x) const;

 private:
  // Returns the chunk's loss. With a `loss_weight`, overwrites the chunk with this rank's term of its
  // gradient.
  Tensor score_chunk(const Tensor& chunk, const Tensor& labels, const Tensor& keys,
                     const double* loss_weight) const;

  const Kernels& kernels_;
  TensorSplit split_;
  Range vocabulary_;
  double scale_;
  int64_t chunk_tokens_;
  Norm norm_;
  Linear linear_;
};

}  // namespace keel
