// The norms of attention's queries and keys.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

class QkNorm {
 public:
  struct Saved {
    std::array<Tensor, 2> inputs;  // the queries and the keys before their norms
    Tensor scales;                 // of split norms: [2, tokens, 1]
  };

  QkNorm(const AttentionSpec& spec, const LayerContext& context, const std::string& prefix);

  // Both work in place, and leave the values alone.
  Saved forward(const QueryKeyValue& qkv) const;
  void backward(const QueryKeyValue& gradients, Saved saved) const;

 private:
  // The same, for norms whose vectors are split over the tensor group.
  Saved split_forward(const QueryKeyValue& qkv) const;
  void split_backward(const QueryKeyValue& gradients, Saved saved) const;
  // Turns each rank's sums over its columns, a row for queries and one for keys, into means over all ranks'.
  void average_over_heads(const Tensor& sums) const;

  const Kernels& kernels_;
  const Group& group_;
  std::array<Norm, 2> norms_;
  bool is_split_;
};

}  // namespace keel
