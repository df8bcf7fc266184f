// What a whole block computes and sends, for one token on one tensor rank. It follows
// engine/layers/branch.cpp.
#pragma once

#include "model/block.h"
#include "model/recompute.h"

namespace keel {

// An all-to-all is over the expert group, and the others are over the tensor group.
struct Collective {
  enum class Kind : uint8_t { kAllReduce, kAllGather, kReduceScatter, kAllToAll };

  Kind kind;
  Footprint size;  // of the whole tensor; in an all-to-all, of one rank's
};

struct PassWork {
  std::vector<Matmul> matmuls;
  std::vector<AttentionShape> attention;
  std::vector<DeltaRuleShape> delta_rules;
  std::vector<Collective> collectives;

  // Multiply-adds with weights.
  int64_t matmul_size() const;
};

struct BlockWork {
  PassWork forward;
  PassWork recompute;  // what the backward pass repeats of that
  // The backward pass's own collectives.
  std::vector<Collective> backward;             // which it waits for at once
  std::vector<Collective> input_gradient_sums;  // during which the weights' gradients can be computed
  std::vector<Collective> input_gathers;        // for the weights' gradients
  // The numbers that memory-bound kernels read and write.
  double pointwise_forward = 0;
  double pointwise_backward = 0;
};

struct BlockSetting {
  TensorRank rank;
  bool sequence_parallel = false;
  Recompute recompute = Recompute::kNone;
  bool has_dropout = false;
};

BlockWork block_work(const BlockSpec& block, int64_t hidden_size, const BlockSetting& setting = {});

}  // namespace keel
