// Mixes a block's own embedding of each token, from the side stream, into the residual stream.
// engine/layers/per_layer_input.cpp computes it.
#pragma once

#include "model/sublayers/mlp.h"

namespace keel {

struct PerLayerInputSpec {
  static constexpr const char* kName = "per_layer";

  int64_t size = 0;
  Activation activation = Activation::kGeluTanh;
  std::string gate_module, out_module;

  Dim features() const { return {size, Sharding::kFeatures}; }

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const PerLayerInputSpec&) const = default;
};

}  // namespace keel
