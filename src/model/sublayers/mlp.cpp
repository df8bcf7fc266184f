#include "model/sublayers/mlp.h"

namespace keel {

void MlpSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  std::vector<ParameterList::Output> outputs = {{"up", up_module, features()}};
  if (gated) outputs.insert(outputs.begin(), {"gate", gate_module, features()});
  list.add_linear("gate_up", outputs, {hidden_size}, bias);
  list.add_output_linear({"down", down_module, {hidden_size}}, features(), bias);
}

SublayerCost MlpSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const int64_t activated = rank.share(features()).count;
  const int64_t gate_up = (gated ? 2 : 1) * activated;
  return {.input_projections = {{hidden_size, gate_up}},
          .output_projection = {activated, hidden_size},
          .pointwise_forward = gate_up + activated,
          .pointwise_backward = 2 * gate_up + activated,
          .projected = {gate_up},
          .forward_scratch = {activated},
          .backward_kept = {activated}};
}

}  // namespace keel
