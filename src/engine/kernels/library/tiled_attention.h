// Attention over segments and windows, from calls of a dense kernel that are merged by their log-sum-exp.
#pragma once

#include <map>

#include "engine/kernels/library/dense_attention.h"

namespace keel {

// As [tokens, heads, width], with each head starting on 16 bytes, which all the vendors' kernels need. Heads
// are padded with zeros, which change nothing.
Tensor by_heads(const Tensor& x, int64_t head_dim, int64_t width);
QueryKeyValue by_heads(const QueryKeyValue& in, int64_t head_dim, int64_t width);

class TiledAttention {
 public:
  explicit TiledAttention(const DenseAttention& kernel) : kernel_(kernel) {}

  // Whether ATen itself would take the kernel for such heads, on the device and in the type of `query`.
  bool supports(const Tensor& query, const AttentionShape& shape) const;
  // As in Kernels.
  AttentionOutput forward(const QueryKeyValue& in, const Segments& segments,
                          const AttentionShape& shape) const;
  void backward(const Tensor& out_gradient, const QueryKeyValue& in, const AttentionOutput& output,
                const Segments& segments, const AttentionShape& shape, const QueryKeyValue& gradients) const;

 private:
  DenseAttention kernel_;
  mutable std::map<std::pair<at::ScalarType, int64_t>, bool> is_supported_;  // by type and head size
};

// The portable kernels, but with that attention.
std::unique_ptr<Kernels> library_kernels(const DenseAttention& kernel);

}  // namespace keel
