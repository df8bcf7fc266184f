// A transformer block as data: two residual branches, each a sublayer with the norms around it.
#pragma once

#include <array>
#include <variant>

#include "model/sublayers/attention.h"
#include "model/sublayers/mlp.h"

namespace keel {

// Each kind has a kName, add_parameters and cost.
using SublayerSpec = std::variant<AttentionSpec, MlpSpec>;

// residual + scale * dropout(post_norm(sublayer(pre_norm(x)))).
struct BranchSpec {
  std::optional<NormSpec> pre_norm;
  SublayerSpec sublayer;
  std::optional<NormSpec> post_norm;
  double scale = 1;

  // Of the norms' parameters, within the block.
  std::string pre_norm_name() const;
  std::string post_norm_name() const;
  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank = {}) const;
  // Whether the backward pass needs more of the forward pass than the input projections.
  bool needs_whole_forward(const SublayerCost& cost) const { return post_norm || !cost.kept.empty(); }

  bool operator==(const BranchSpec&) const = default;
};

enum class Residual : uint8_t {
  kSequential,  // the feed-forward branch reads the mixer's result
  kParallel,    // both read the block's input
};

struct BlockSpec {
  BranchSpec mixer;
  BranchSpec feed_forward;
  Residual residual = Residual::kSequential;

  std::array<const BranchSpec*, 2> branches() const { return {&mixer, &feed_forward}; }
  // For code that knows the block's family.
  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer.sublayer); }
  const AttentionSpec& attention() const { return std::get<AttentionSpec>(mixer.sublayer); }
  MlpSpec& mlp() { return std::get<MlpSpec>(feed_forward.sublayer); }
  const MlpSpec& mlp() const { return std::get<MlpSpec>(feed_forward.sublayer); }

  bool operator==(const BlockSpec&) const = default;
};

}  // namespace keel
