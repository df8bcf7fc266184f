// Linear attention by the gated delta rule (arXiv 2412.06464), after a short causal convolution.
// engine/layers/gated_delta_net.cpp computes it.
#pragma once

#include "model/sublayers/mlp.h"

namespace keel {

struct GatedDeltaNetSpec {
  static constexpr const char* kName = "delta_net";

  int64_t key_heads = 0;
  int64_t value_heads = 0;  // a multiple of those
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t taps = 0;  // how many positions the convolution sees
  Activation activation = Activation::kSilu;
  double norm_eps = 0;
  std::string module;  // that holds all of its modules

  // Tensor ranks take whole key heads, each with its value heads.
  DeltaRuleShape shape(const TensorRank& rank) const;
  NormSpec norm() const { return {NormKind::kRms, norm_eps, module + ".norm"}; }

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const GatedDeltaNetSpec&) const = default;
};

}  // namespace keel
