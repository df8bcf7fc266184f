#include "model/sublayers/latent_attention.h"

#include "base/units.h"

namespace keel {

AttentionShape LatentAttentionSpec::shape(const TensorRank& rank) const {
  const int64_t own = rank.share({heads, Sharding::kQueryHeads}).count;
  const int64_t width = std::max(rope_dim + plain_dim, value_dim);
  return {own, own, width, 0, scale, width - value_dim};
}

// Every tensor rank makes the narrow projections whole, and takes back the gradient of its own heads.
void LatentAttentionSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  const auto by_heads = [&](int64_t width) { return Dim{heads * width, Sharding::kQueryHeads, width}; };
  const Dim queries = by_heads(plain_dim + rope_dim);
  if (query_rank > 0) {
    list.add_linear("query_latent",
                    {{"query_latent", module + ".q_a_proj", {query_rank, Sharding::kOneHead}}}, {hidden_size},
                    bias);
    list.add_norm("query_latent_norm", norm.of(module + ".q_a_layernorm"), {query_rank, Sharding::kOneHead});
    list.add_linear("query", {{"query", module + ".q_b_proj", queries}}, {query_rank});
  } else {
    list.add_linear("query", {{"query", module + ".q_proj", queries}}, {hidden_size});
  }
  list.add_linear("kv_latent",
                  {{"kv_latent", module + ".kv_a_proj_with_mqa", {kv_rank + rope_dim, Sharding::kOneHead}}},
                  {hidden_size}, bias);
  list.add_norm("kv_latent_norm", norm.of(module + ".kv_a_layernorm"), {kv_rank, Sharding::kOneHead});
  list.add_linear("key_value", {{"key_value", module + ".kv_b_proj", by_heads(plain_dim + value_dim)}},
                  {kv_rank});
  list.add_output_linear({"out", module + ".o_proj", {hidden_size}}, by_heads(value_dim), bias);
}

SublayerCost LatentAttentionSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const AttentionShape own = shape(rank);
  const int64_t padded = own.heads * own.head_dim;
  const int64_t query = own.heads * (plain_dim + rope_dim);
  const int64_t key_value = own.heads * (plain_dim + value_dim);
  const int64_t values = own.heads * value_dim;
  const int64_t latents = query_rank + kv_rank + rope_dim;
  std::vector<Matmul> projections = {{query_rank > 0 ? query_rank : hidden_size, query},
                                     {hidden_size, kv_rank + rope_dim},
                                     {kv_rank, key_value}};
  if (query_rank > 0) projections.push_back({hidden_size, query_rank});
  // The gradients of all projections, and what each of them multiplied.
  const int64_t backward_kept = query + key_value + latents + query_rank + kv_rank + values;
  return {
      .input_projections = projections,
      .attention = own,
      .output_projections = {{values, hidden_size}},
      .pointwise_forward = query + key_value + 7 * padded + 2 * values + 2 * latents,
      .pointwise_backward = query + key_value + 8 * padded + 3 * values + 6 * latents,
      .projected = {latents + 3 * padded},
      .project_scratch = {std::max(query + query_rank - kv_rank - rope_dim, key_value + kv_rank)},
      .kept = {padded, own.heads},
      .forward_scratch = {values},
      .backward_kept = {backward_kept},
      .backward_scratch = largest({{4 * padded - backward_kept, 2 * own.heads * round_up(own.head_dim, 16)},
                                   {2 * hidden_size - 4 * padded - latents, -own.heads}}),
      .backward_freed = {latents + 4 * padded, own.heads}};
}

}  // namespace keel
