// A mixture of experts: a router sends each token to a few of many gated MLPs, and may be joined by one that
// takes every token. engine/layers/experts.cpp computes it.
#pragma once

#include "model/sublayers/mlp.h"

namespace keel {

// How an expert turns its gate and its up projection into its activation.
struct Gating {
  Activation activation = Activation::kSilu;
  // Unless 0, the two take turns by column, both are clamped to this, and the result is
  // (up + 1) * gate * sigmoid(sharpness * gate).
  float limit = 0;
  float sharpness = 1;

  bool operator==(const Gating&) const = default;
};

struct RouterSpec {
  std::string module;
  bool bias = false;
  bool normalizes = true;  // the weights of a token's experts sum to 1
  double scale = 1;        // and are then multiplied by this
  // Unless empty, scores are sigmoids and not a softmax, and this tensor is added to them to choose the
  // experts. It takes no gradient: it moves towards an even load after each step (arXiv 2408.15664).
  std::string selection_bias_tensor;
  // The experts form groups, and a token chooses only within those whose best two scores are the highest.
  int64_t groups = 1;
  int64_t top_groups = 1;

  bool operator==(const RouterSpec&) const = default;
};

// Where the shared MLP, the experts and the router each norm the input for themselves, the first two results
// are normed before they are added, and each expert has a learned scale.
struct ExpertNormsSpec {
  NormSpec shared_input, shared_output, routed_input, routed_output;
  std::string router_gain_tensor, expert_scale_tensor;

  bool operator==(const ExpertNormsSpec&) const = default;
};

// Where experts are shared out, memory is planned for a rank that gets this many times its even share of
// tokens.
inline constexpr double kPlannedExpertLoad = 2;

struct ExpertsSpec {
  static constexpr const char* kName = "mlp";

  int64_t count = 0;
  int64_t top_k = 0;
  int64_t size = 0;  // of one expert's hidden layer
  Gating gating;
  bool bias = false;
  RouterSpec router;
  std::string module;
  bool is_stored_transposed = false;
  // The gate, up and down modules of one expert, for a family whose files may hold the experts one by one.
  std::vector<std::string> expert_modules;
  std::optional<MlpSpec> shared;
  std::string shared_gate_module;  // unless empty, its sigmoid multiplies the shared MLP
  std::optional<ExpertNormsSpec> norms;

  // A dimension with `each` rows for every expert.
  Dim stacked(int64_t each = 1) const { return {count * each, Sharding::kExperts, each}; }
  // The rows that a rank's experts take for each of its tokens, if all experts are chosen equally often.
  double even_rows(const TensorRank& rank) const;

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const ExpertsSpec&) const = default;
};

}  // namespace keel
