// The norms of attention's queries and keys, and of its values where they have one.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

class QkNorm {
 public:
  struct Saved {
    std::array<Tensor, 3> inputs;  // the queries, keys and values before their norms
    Tensor scales;                 // of split norms: [2, tokens, 1]
  };

  QkNorm(const AttentionSpec& spec, const LayerContext& context, const std::string& prefix);
  QkNorm(const QkNorm&) = delete;
  QkNorm& operator=(const QkNorm&) = delete;

  // Both work in place.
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
  Weight ones_, none_;
  std::vector<Norm> norms_;
  bool is_split_;
};

}  // namespace keel
