// The first half of a block: x + out(attention(norm(x))).
#pragma once

#include "engine/model/linear.h"

namespace keel {

class AttentionBranch {
 public:
  struct Kept {
    Tensor x;
    Attended attended;
    // These may be dropped, and are then computed again.
    Tensor qkv;                      // as attention took it
    std::array<Tensor, 2> unnormed;  // queries and keys before their norms, a head a row
    // From backward for backward_weight.
    Tensor out_gradient, qkv_gradient;
  };

  AttentionBranch(const LayerContext& context, int64_t block);

  Tensor forward(const Tensor& x, const MicroBatch& batch, Kept& kept, NextNorm* next = nullptr) const;
  // The gradient of x. Without `with_weights`, backward_weight is still to be called.
  Tensor backward(const Tensor& gradient, const MicroBatch& batch, Kept& kept, bool with_weights) const;
  void backward_weight(const MicroBatch& batch, const Kept& kept) const;

 private:
  AttentionBranch(const LayerContext& context, int64_t block, const std::string& prefix);

  void project(const MicroBatch& batch, Kept& kept) const;
  void backward_weight(const MicroBatch& batch, const Kept& kept, Arriving normed) const;
  QueryKeyValue split(const Tensor& qkv) const;
  void rotate(const Tensor& qkv, const MicroBatch& batch, bool backward) const;
  QueryKeyValue extend_cache(const Tensor& qkv, KeyValueCache& cache) const;

  const ModelSpec& spec_;
  const Kernels& kernels_;
  int64_t block_;
  AttentionShape shape_;
  std::array<Norm, 2> head_norms_;  // of queries and keys
  BranchStart qkv_;
  BranchEnd out_;
};

}  // namespace keel
