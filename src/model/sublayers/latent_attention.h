// Multi-head latent attention (arXiv 2405.04434): queries, keys and values come from narrow projections, and
// all heads share the rotated part of the key. engine/layers/latent_attention.cpp computes it.
#pragma once

#include "model/parameter.h"
#include "model/sublayers/cost.h"

namespace keel {

struct LatentAttentionSpec {
  static constexpr const char* kName = "attention";

  int64_t heads = 0;
  int64_t query_rank = 0;  // 0 if the queries come straight from the input
  int64_t kv_rank = 0;
  int64_t rope_dim = 0;   // of a head's query and key: the numbers that are rotated
  int64_t plain_dim = 0;  // and the others
  int64_t value_dim = 0;
  double scale = 1;                // multiplies the scores
  bool rotates_neighbours = true;  // and not a head's two halves
  bool bias = false;
  NormSpec norm;  // of both narrow projections
  std::string module;

  // Attention's kernels take one width for all three, so the narrower ones are filled up with zeros.
  AttentionShape shape(const TensorRank& rank) const;

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const LatentAttentionSpec&) const = default;
};

}  // namespace keel
