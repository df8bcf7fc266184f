// A transformer block as data: residual branches, each a sublayer with the norms around it.
#pragma once

#include <variant>

#include "model/sublayers/attention.h"
#include "model/sublayers/experts.h"
#include "model/sublayers/gated_delta_net.h"
#include "model/sublayers/latent_attention.h"
#include "model/sublayers/mlp.h"
#include "model/sublayers/per_layer_input.h"

namespace keel {

// Each kind has a kName, add_parameters and cost.
using SublayerSpec = std::variant<AttentionSpec, LatentAttentionSpec, GatedDeltaNetSpec, MlpSpec, ExpertsSpec,
                                  PerLayerInputSpec>;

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
  kSequential,  // each branch reads the result of the one before
  kParallel,    // all read the block's input
};

struct BlockSpec {
  BranchSpec mixer;
  BranchSpec feed_forward;
  Residual residual = Residual::kSequential;
  std::optional<BranchSpec> last;  // a third branch
  std::string scale_tensor;        // unless empty, the stored constant that multiplies the block's result

  std::vector<const BranchSpec*> branches() const;
  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  // For code that knows the block's family.
  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer.sublayer); }
  const AttentionSpec& attention() const { return std::get<AttentionSpec>(mixer.sublayer); }
  MlpSpec& mlp() { return std::get<MlpSpec>(feed_forward.sublayer); }
  const MlpSpec& mlp() const { return std::get<MlpSpec>(feed_forward.sublayer); }
  // Null for a dense block.
  const ExpertsSpec* experts() const { return std::get_if<ExpertsSpec>(&feed_forward.sublayer); }

  bool operator==(const BlockSpec&) const = default;
};

}  // namespace keel
