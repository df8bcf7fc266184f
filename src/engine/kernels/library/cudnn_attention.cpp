// cuDNN's attention. It takes queries, keys and values at any aligned strides, so they are not copied.
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>

#include "base/units.h"
#include "engine/kernels/library/dense_attention.h"

namespace keel {
namespace {

AttentionOutput cudnn_forward(const QueryKeyValue& in, bool is_causal, double scale) {
  const auto results = at::_scaled_dot_product_cudnn_attention(
      in.query, in.key, in.value, /*attn_bias=*/{}, /*compute_log_sumexp=*/true, /*dropout_p=*/0, is_causal,
      /*return_debug_mask=*/false, scale);
  return {std::get<0>(results), std::get<1>(results).squeeze(3)};
}

QueryKeyValue cudnn_backward(const Tensor& out_gradient, const QueryKeyValue& in,
                             const AttentionOutput& output, bool is_causal, double scale) {
  const Tensor unused_seed = in.query.new_empty({}, at::kLong);
  // ATen finds a plan again by the strides of `in` alone, so those of the others must never vary.
  const auto [query, key, value] = at::_scaled_dot_product_cudnn_attention_backward(
      token_major(out_gradient), in.query, in.key, in.value, token_major(output.out),
      output.log_sum_exp.contiguous().unsqueeze(3), unused_seed, unused_seed, /*attn_bias=*/{},
      /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, in.query.size(2), in.key.size(2), /*dropout_p=*/0, is_causal,
      scale);
  return {query, key, value};
}

}  // namespace

DenseAttention cudnn_attention() {
  const auto width = [](int64_t head_dim) { return round_up(head_dim, 8); };
  return {at::SDPBackend::cudnn_attention, width, cudnn_forward, cudnn_backward};
}

// cuDNN builds a plan for each new shape, which takes far longer than a call. Round lengths are few, and are
// those of whole sequences and of context ranks' chunks.
bool suits_cudnn(const Segments& segments, const AttentionShape& shape) {
  constexpr int64_t kWidestHead = 128;
  constexpr int64_t kRoundLength = 256;
  for (size_t i = 1; i < segments.keys.size(); ++i) {
    if (segments.queries[i] % kRoundLength != 0 || segments.keys[i] % kRoundLength != 0) return false;
    if (shape.window > 0 && segments.keys[i] - segments.keys[i - 1] > shape.window) return false;
  }
  return shape.head_dim <= kWidestHead;
}

}  // namespace keel
