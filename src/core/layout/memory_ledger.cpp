#include "core/layout/memory_ledger.h"

#include <algorithm>

#include "core/spec/parameter_table.h"

namespace keel {

int64_t head_chunk_tokens(const ModelSpec& spec) {
  // Each chunk passes over the head's weights and gradients, so it must not be too short.
  constexpr int64_t kLogits = int64_t{1} << 25;
  return std::clamp<int64_t>(kLogits / spec.vocab_size / 256 * 256, 512, 4096);
}

MemoryLedger training_memory(const ModelSpec& spec, Precision precision, Recompute recompute,
                             int64_t tokens) {
  constexpr int64_t kFloat = 4;
  const int64_t width = precision_bytes(precision);
  // Bytes a token.
  const int64_t hidden = spec.hidden_size * width;
  const int64_t query = spec.heads * spec.head_dim * width;
  const int64_t key = spec.kv_heads * spec.head_dim * width;
  const int64_t qkv = query + 2 * key;
  const int64_t mlp = spec.mlp_size * width;
  const int64_t products = qkv + (spec.qk_norm ? query + key : 0) + (spec.gated ? 2 : 1) * mlp;
  const int64_t whole_block = 2 * hidden + query + spec.heads * kFloat + products;

  int64_t kept = whole_block;
  if (recompute == Recompute::kSelective) kept = whole_block - products;
  if (recompute == Recompute::kFull) kept = hidden;

  // Attention's backward pass sums the gradients of keys and values for each query head, in fp32.
  const int64_t attention = qkv + query + 2 * spec.heads * spec.head_dim * kFloat;
  const int64_t block =
      (whole_block - kept + 2 * hidden + mlp + std::max(attention, qkv + 2 * hidden)) * tokens;
  const int64_t head =
      3 * hidden * tokens + std::min(tokens, head_chunk_tokens(spec)) * spec.vocab_size * width;
  const int64_t rotation = spec.rope ? spec.head_dim * kFloat : 0;

  return {.state_bytes = count_parameters(spec) * (4 * kFloat + (precision == Precision::kFp32 ? 0 : width)),
          .saved_bytes = (kept * std::ssize(spec.blocks) + rotation) * tokens,
          .transient_bytes = std::max(block, head)};
}

}  // namespace keel
