// Flash attention on ROCm (AOTriton) and XPU (SYCL-TLA), through the operator that PyTorch's own models use.
//
// The operator for segments does not serve. XPU lacks it in PyTorch 2.10 and 2.11. On ROCm the layout of its
// log-sum-exp depends on the release, and before AOTriton 0.15 its windows count from a segment's first key.
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>

#include "base/units.h"
#include "engine/kernels/library/dense_attention.h"

namespace keel {
namespace {

// XPU's kernels of PyTorch 2.10 take no other layout.
AttentionOutput flash_forward(const QueryKeyValue& in, bool is_causal, double scale) {
  const auto results = at::_scaled_dot_product_flash_attention(
      token_major(in.query), token_major(in.key), token_major(in.value),
      /*dropout_p=*/0, is_causal, /*return_debug_mask=*/false, scale);
  return {std::get<0>(results), std::get<1>(results)};
}

QueryKeyValue flash_backward(const Tensor& out_gradient, const QueryKeyValue& in,
                             const AttentionOutput& output, bool is_causal, double scale) {
  const Tensor unused_seed = in.query.new_empty({}, at::kLong);
  const auto [query, key, value] = at::_scaled_dot_product_flash_attention_backward(
      token_major(out_gradient), token_major(in.query), token_major(in.key), token_major(in.value),
      token_major(output.out), output.log_sum_exp.contiguous(), /*cum_seq_q=*/{}, /*cum_seq_k=*/{},
      in.query.size(2), in.key.size(2), /*dropout_p=*/0, is_causal, unused_seed, unused_seed, scale);
  return {query, key, value};
}

}  // namespace

DenseAttention rocm_flash_attention() {
  const auto width = [](int64_t head_dim) { return round_up(head_dim, 8); };
  return {at::SDPBackend::flash_attention, width, flash_forward, flash_backward};
}

DenseAttention xpu_flash_attention() {
  // It is compiled for 64, 96, 128 and 192, and in later releases also for 256.
  const auto width = [](int64_t head_dim) {
    return round_up(head_dim, head_dim > 64 && head_dim <= 96 ? 32 : 64);
  };
  return {at::SDPBackend::flash_attention, width, flash_forward, flash_backward};
}

}  // namespace keel
