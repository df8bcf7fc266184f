#include "model/sublayers/attention.h"

#include "base/units.h"

namespace keel {

AttentionShape AttentionSpec::shape(const TensorRank& rank) const {
  return {rank.share(queries()).count / head_dim, rank.share(keys()).count / head_dim, head_dim, window,
          scale};
}

void AttentionSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  std::vector<ParameterList::Output> outputs = {{"query", query_module, queries()}};
  if (is_gated) outputs.push_back({"attention_gate", query_module, queries()});
  if (!kv_lender) outputs.push_back({"key", key_module, keys()});
  if (!kv_lender && !key_is_value) outputs.push_back({"value", value_module, keys()});
  list.add_linear("qkv", outputs, {hidden_size}, qkv_bias, is_stored_by_head ? head_dim : 0);
  if (qk_norm) {
    const Dim one_head{head_dim, Sharding::kOneHead};
    list.add_norm("query_norm", qk_norm->query, qk_norm->spans_heads ? queries() : one_head);
    if (!kv_lender) list.add_norm("key_norm", qk_norm->key, qk_norm->spans_heads ? keys() : one_head);
  }
  if (!sinks_tensor.empty())
    list.add_vector("sinks", {{"sinks", sinks_tensor, {heads, Sharding::kQueryHeads}}}).parts[0].init_std =
        list.init_std;
  list.add_output_linear({"out", out_module, {hidden_size}}, queries(), out_bias);
}

SublayerCost AttentionSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const AttentionShape own = shape(rank);
  const int64_t query = own.heads * head_dim;
  const int64_t gate = is_gated ? query : 0;
  const int64_t key = kv_lender ? 0 : own.kv_heads * head_dim;
  const int64_t borrowed = kv_lender ? 2 * own.kv_heads * head_dim : 0;
  const int64_t qkv = query + gate + 2 * key;
  // A norm over all heads needs a sum over the tensor group for the queries, and another for the keys.
  const bool shares_norms = qk_norm && qk_norm->spans_heads && rank.size > 1;
  // What has a norm is kept as it was before that too.
  const int64_t normed = qk_norm ? query + (qk_norm->has_value_norm ? 2 : 1) * key : 0;
  const Footprint projected{qkv + normed, shares_norms ? 2 : 0};
  return {
      .input_projections = {{hidden_size, qkv - (key_is_value ? key : 0)}},
      .attention = own,
      .output_projections = {{query, hidden_size}},
      .pointwise_forward = 2 * (query + key) + 5 * gate,
      .pointwise_backward = 2 * (query + key) + 12 * gate,
      .all_reduced = {.floats = shares_norms ? 2 : 0},
      .side_stream = lends_kv ? 2 * key : 0,
      .projected = projected,
      .project_scratch = shares_norms ? Footprint{.floats = query} : Footprint{qk_norm ? query : 0},
      .kept = {query, own.heads},  // the output, and each head's log-sum-exp
      .forward_scratch = {gate},
      .backward_kept = {qkv},
      // The output's gradient, and those of the keys and values for each query head before they are summed.
      .backward_scratch = {query + borrowed, 2 * own.heads * round_up(head_dim, 16)},
      .backward_freed = projected};
}

}  // namespace keel
