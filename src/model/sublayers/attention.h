// Causal self-attention with grouped queries. engine/layers/attention.cpp computes it.
#pragma once

#include "model/parameter.h"
#include "model/sublayers/cost.h"

namespace keel {

// Norms of the queries and the keys, before they are rotated.
struct QkNormSpec {
  NormSpec query, key;
  bool spans_heads = false;     // one RMS norm of all heads together, and not one of each
  bool has_value_norm = false;  // of each head of the values too, with no weight

  bool operator==(const QkNormSpec&) const = default;
};

struct AttentionSpec {
  static constexpr const char* kName = "attention";

  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t window = 0;                // how many positions a query sees, itself included; 0 for all
  double scale = 1;                  // multiplies the scores
  std::optional<size_t> rope;        // an index into the model's ropes
  std::optional<size_t> query_rope;  // where the queries have another
  std::optional<QkNormSpec> qk_norm;
  bool qkv_bias = false;
  bool out_bias = false;
  std::string query_module, key_module, value_module, out_module;
  bool is_stored_by_head = false;  // a tensor with several of them holds each head's in turn
  bool is_gated = false;      // the query's module also makes a gate, whose sigmoid multiplies the result
  bool key_is_value = false;  // the values start from the keys' projection
  // One block may lend its finished keys and values, through the side stream, to later ones that make none.
  bool lends_kv = false;
  std::optional<int64_t> kv_lender;
  std::string sinks_tensor;  // unless empty, a score for each head that takes a share of the softmax, and has
                             // no value

  Dim queries() const { return {heads * head_dim, Sharding::kQueryHeads, head_dim}; }
  Dim keys() const { return {kv_heads * head_dim, Sharding::kKeyValueHeads, head_dim}; }
  AttentionShape shape(const TensorRank& rank) const;

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const AttentionSpec&) const = default;
};

}  // namespace keel
