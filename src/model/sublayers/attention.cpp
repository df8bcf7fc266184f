#include "model/sublayers/attention.h"

#include "base/units.h"

namespace keel {

AttentionShape AttentionSpec::shape(const TensorRank& rank) const {
  return {rank.share(queries()).count / head_dim, rank.share(keys()).count / head_dim, head_dim, window,
          scale};
}

void AttentionSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  list.add_linear(
      "qkv",
      {{"query", query_module, queries()}, {"key", key_module, keys()}, {"value", value_module, keys()}},
      {hidden_size}, qkv_bias, is_stored_by_head ? head_dim : 0);
  if (qk_norm) {
    const Dim one_head{head_dim, Sharding::kOneHead};
    list.add_norm("query_norm", qk_norm->query, qk_norm->spans_heads ? queries() : one_head);
    list.add_norm("key_norm", qk_norm->key, qk_norm->spans_heads ? keys() : one_head);
  }
  list.add_output_linear({"out", out_module, {hidden_size}}, queries(), out_bias);
}

SublayerCost AttentionSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const AttentionShape own = shape(rank);
  const int64_t query = own.heads * head_dim;
  const int64_t key = own.kv_heads * head_dim;
  const int64_t qkv = query + 2 * key;
  // A norm over all heads needs a sum over the tensor group for the queries, and another for the keys.
  const bool shares_norms = qk_norm && qk_norm->spans_heads && rank.size > 1;
  // The queries and keys are kept as they were before their norms too.
  const Footprint projected{qkv + (qk_norm ? query + key : 0), shares_norms ? 2 : 0};
  return {
      .input_projections = {{hidden_size, qkv}},
      .attention = own,
      .output_projection = {query, hidden_size},
      .pointwise_forward = 2 * (query + key),
      .pointwise_backward = 2 * (query + key),
      .all_reduced = {.floats = shares_norms ? 2 : 0},
      .projected = projected,
      .project_scratch = shares_norms ? Footprint{.floats = query} : Footprint{qk_norm ? query : 0},
      .kept = {query, own.heads},  // the output, and each head's log-sum-exp
      .backward_kept = {qkv},
      // The output's gradient, and those of the keys and values for each query head before they are summed.
      .backward_scratch = {query, 2 * own.heads * round_up(head_dim, 16)},
      .backward_freed = projected};
}

}  // namespace keel
