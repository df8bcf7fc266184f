#include "model/sublayers/mlp.h"

#include <array>
#include <cmath>

namespace keel {
namespace {

// Both slopes start at 0.8. They are stored as what softplus turns into them, and the negative one less beta.
void add_xielu(const std::string& module, ParameterList& list) {
  const std::array starts = {std::log(std::expm1(0.8)), std::log(std::expm1(0.3)), 0.5, -1e-6};
  std::vector<ParameterList::Output> outputs;
  for (const std::string name : {"alpha_p", "alpha_n", "beta", "eps"})
    outputs.push_back({"xielu." + name, (module + ".").append(name), {1, Sharding::kOneHead}});
  for (size_t i = 0; Part& part : list.add_vector("xielu", outputs).parts) {
    part.init_mean = starts.at(i);
    part.is_buffer = i++ >= 2;
    if (part.is_buffer) part.hub.shape.clear();
  }
}

}  // namespace

void MlpSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  std::vector<ParameterList::Output> outputs = {{"up", up_module, features()}};
  if (gated) outputs.insert(outputs.begin(), {"gate", gate_module, features()});
  list.add_linear("gate_up", outputs, {hidden_size}, bias);
  if (!xielu_module.empty()) add_xielu(xielu_module, list);
  list.add_output_linear({"down", down_module, {hidden_size}}, features(), bias);
}

SublayerCost MlpSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const int64_t activated = rank.share(features()).count;
  const int64_t gate_up = (gated ? 2 : 1) * activated;
  return {.input_projections = {{hidden_size, gate_up}},
          .output_projections = {{activated, hidden_size}},
          .pointwise_forward = gate_up + activated,
          .pointwise_backward = 2 * gate_up + activated,
          .projected = {gate_up},
          .forward_scratch = {activated},
          .backward_kept = {activated}};
}

}  // namespace keel
