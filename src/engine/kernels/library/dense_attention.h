// The vendors' fused attention, through ATen. These kernels know neither segments nor windows.
#pragma once

#include <ATen/SDPBackend.h>

#include "engine/kernels/kernels.h"

namespace keel {

// Tensors are [batch, heads, tokens, width], and the log-sum-exp is [batch, heads, tokens]. A causal call has
// as many keys as queries. No backward pass is taken to be deterministic.
struct DenseAttention {
  at::SDPBackend backend;
  // What heads of that size are padded to.
  int64_t (*width)(int64_t head_dim);
  AttentionOutput (*forward)(const QueryKeyValue& in, bool is_causal, double scale);
  QueryKeyValue (*backward)(const Tensor& out_gradient, const QueryKeyValue& in,
                            const AttentionOutput& output, bool is_causal, double scale);
};

DenseAttention cudnn_attention();
// Whether it should beat the flash attention that takes segments and windows in one call.
bool suits_cudnn(const Segments& segments, const AttentionShape& shape);

DenseAttention rocm_flash_attention();
DenseAttention xpu_flash_attention();

// The same numbers, lying in memory as a contiguous [batch, tokens, heads, width].
inline Tensor token_major(const Tensor& x) { return x.transpose(1, 2).contiguous().transpose(1, 2); }

}  // namespace keel
