// The norms of attention's queries and keys.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

class QkNorm {
 public:
  // The queries and the keys before their norms.
  using Saved = std::array<Tensor, 2>;

  QkNorm(const AttentionSpec& spec, const LayerContext& context, const std::string& prefix);

  // Both work in place, and leave the values alone.
  Saved forward(const QueryKeyValue& qkv) const;
  void backward(const QueryKeyValue& gradients, Saved saved) const;

 private:
  const Kernels& kernels_;
  std::array<Norm, 2> norms_;
};

}  // namespace keel
