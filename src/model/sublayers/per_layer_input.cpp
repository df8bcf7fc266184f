#include "model/sublayers/per_layer_input.h"

namespace keel {

void PerLayerInputSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  list.add_linear("per_layer_gate", {{"per_layer_gate", gate_module, features()}}, {hidden_size});
  list.add_output_linear({"per_layer_out", out_module, {hidden_size}}, features(), false);
}

// That of a gated MLP whose second projection is given.
SublayerCost PerLayerInputSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  SublayerCost cost = MlpSpec{.size = size}.cost(hidden_size, rank);
  cost.project_scratch = {cost.input_projections[0].outputs /= 2};
  return cost;
}

}  // namespace keel
