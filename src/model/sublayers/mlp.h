// A feed-forward network with one hidden layer, gated or not. engine/layers/mlp.cpp computes it.
#pragma once

#include "model/parameter.h"
#include "model/sublayers/cost.h"

namespace keel {

enum class Activation : uint8_t { kSilu, kGeluTanh, kGelu, kRelu };

struct MlpSpec {
  static constexpr const char* kName = "mlp";

  int64_t size = 0;
  Activation activation = Activation::kSilu;
  bool gated = true;
  bool bias = false;
  std::string gate_module, up_module, down_module;
  // Unless empty, the module with the parameters of xIELU (arXiv 2411.13010), which then is the activation.
  std::string xielu_module;

  Dim features() const { return {size, Sharding::kFeatures}; }

  void add_parameters(int64_t hidden_size, ParameterList& list) const;
  SublayerCost cost(int64_t hidden_size, const TensorRank& rank) const;

  bool operator==(const MlpSpec&) const = default;
};

}  // namespace keel
