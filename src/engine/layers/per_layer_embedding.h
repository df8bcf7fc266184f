// Fills the side stream with each block's own embedding of the tokens, which PerLayerEmbeddingSpec defines.
#pragma once

#include "engine/layers/linear.h"

namespace keel {

class PerLayerEmbedding {
 public:
  PerLayerEmbedding(const PerLayerEmbeddingSpec& spec, const LayerContext& context);

  // `x` is the main embedding, as the residual stream.
  void forward(const Tensor& x, const MicroBatch& batch) const;
  // Adds to its weights' gradients, and returns that of `x`.
  Tensor backward(const Tensor& x, const MicroBatch& batch) const;

 private:
  // With a row for each block of each token.
  Tensor project(const Tensor& all, const MicroBatch& batch) const;

  const ModelSpec& model_;
  int64_t size_;
  double table_scale_, projection_scale_;
  const Kernels& kernels_;
  TensorParallel tensor_;
  Range vocabulary_;
  const Weight& table_;
  Linear projection_;
  Norm norm_;
};

}  // namespace keel
