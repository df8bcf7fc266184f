#include "model/sublayers/experts.h"

namespace keel {
namespace {

// Every tensor rank routes all tokens, and takes back the gradient of its own experts' weights.
void add_router(const ExpertsSpec& spec, int64_t hidden_size, ParameterList& list) {
  const Dim experts{spec.count, Sharding::kOneHead};
  const size_t first = list.parameters.size();
  list.add_linear("router", {{"router", spec.router.module, experts}}, {hidden_size}, spec.router.bias);
  if (const std::string& tensor = spec.router.selection_bias_tensor; !tensor.empty()) {
    Part& bias = list.add_vector("selection_bias", {{"selection_bias", tensor, {spec.count}}}).parts[0];
    bias.is_buffer = bias.hub.is_fp32 = true;
  }
  if (spec.norms)
    list.add_vector("expert_scale", {{"expert_scale", spec.norms->expert_scale_tensor, experts}})
        .parts[0]
        .init_mean = 1;
  for (size_t i = first; i < list.parameters.size(); ++i) list.parameters[i].is_routing = true;
}

void add_stacks(const ExpertsSpec& spec, int64_t hidden_size, ParameterList& list) {
  for (const bool is_down : {false, true}) {
    const std::string name = is_down ? "experts_down" : "experts_gate_up";
    const std::string tensor = spec.module + (is_down ? ".down_proj" : ".gate_up_proj");
    const Dim rows = spec.stacked(is_down ? hidden_size : 2 * spec.size);
    HubPlace& hub = list.add_experts({name + ".weight", tensor, rows}, is_down ? spec.size : hidden_size,
                                     is_down ? list.output_init_std : list.init_std)
                        .hub;
    hub.transposed = spec.is_stored_transposed;
    if (hub.transposed) std::swap(hub.shape[1], hub.shape[2]);
    if (const std::vector<std::string>& modules = spec.expert_modules; !modules.empty())
      hub.expert_modules = is_down ? std::vector{modules[2]} : std::vector{modules[0], modules[1]};
    if (spec.bias) list.add_experts({name + ".bias", tensor + "_bias", rows}, 0, 0);
  }
}

void add_own_norms(const ExpertNormsSpec& norms, int64_t hidden_size, ParameterList& list) {
  const Dim hidden{hidden_size, Sharding::kOneHead};
  list.add_norm("shared_input_norm", norms.shared_input, hidden);
  list.add_norm("shared_output_norm", norms.shared_output, hidden);
  list.add_norm("routed_input_norm", norms.routed_input, hidden);
  list.add_norm("routed_output_norm", norms.routed_output, hidden);
  list.add_vector("router_norm.weight", {{"router_norm.weight", norms.router_gain_tensor, hidden}})
      .parts[0]
      .init_mean = 1;
}

int64_t whole_count(double count) { return static_cast<int64_t>(std::ceil(count - 1e-9)); }

// The router and the experts that it chooses.
SublayerCost routed_cost(const ExpertsSpec& spec, int64_t hidden, const TensorRank& rank) {
  const int64_t own = rank.share(spec.stacked()).count;
  const double even = spec.even_rows(rank);
  const double rows = std::min(kPlannedExpertLoad * even, 1.0 * rank.expert_size * std::min(spec.top_k, own));
  const bool exchanges = rank.expert_size > 1;
  const int64_t wide = whole_count(rows * hidden);
  const int64_t activated = whole_count(rows * spec.size);
  // An exchange holds the rows as they were and as they will be.
  const int64_t in_transit = exchanges ? wide : 0;
  const int64_t moved = whole_count(even * hidden) * (exchanges ? 12 : 4);
  return {
      .input_projections = {{.inputs = hidden, .outputs = spec.count, .is_fp32 = true},
                            {hidden, 2 * spec.size, own, even}},
      .output_projections = {{spec.size, hidden, own, even}},
      .pointwise_forward = moved + whole_count(3 * even * spec.size) + 3 * hidden + 16 * spec.count,
      .pointwise_backward = moved + whole_count(6 * even * spec.size) + 10 * hidden + 32 * spec.count,
      .dispatched = {whole_count(even * hidden), whole_count(even)},
      .combined = {whole_count(even * hidden)},
      // Indices take two floats each: two for each choice, and two or four for each row.
      .decided = {.floats = 4 * spec.top_k + whole_count(rows * (exchanges ? 8 : 4))},
      .projected = {wide + 2 * activated, spec.count + whole_count(rows)},
      .project_scratch = {std::max<int64_t>(in_transit - 2 * activated, 0)},
      .forward_scratch = {wide + std::max(std::max(activated, in_transit) - hidden, exchanges ? -wide : 0)},
      .backward_kept = {wide + activated, spec.count},
      .backward_scratch = largest({{wide + std::max(hidden, in_transit)}, {hidden, hidden}})};
}

}  // namespace

double ExpertsSpec::even_rows(const TensorRank& rank) const {
  return 1.0 * top_k * rank.expert_size * rank.share(stacked()).count / count;
}

void ExpertsSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  add_router(*this, hidden_size, list);
  add_stacks(*this, hidden_size, list);
  if (shared) shared->add_parameters(hidden_size, list);
  if (!shared_gate_module.empty())
    list.add_linear("shared_gate", {{"shared_gate", shared_gate_module, {1, Sharding::kOneHead}}},
                    {hidden_size});
  if (norms) add_own_norms(*norms, hidden_size, list);
}

SublayerCost ExpertsSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  SublayerCost cost = routed_cost(*this, hidden_size, rank);
  if (!shared) return cost;
  const SublayerCost mlp = shared->cost(hidden_size, rank);
  cost.input_projections.push_back(mlp.input_projections[0]);
  cost.output_projections.push_back(mlp.output_projections[0]);
  const int64_t gates = shared_gate_module.empty() ? 0 : 1;
  if (gates > 0) cost.input_projections.push_back({hidden_size, 1});
  cost.pointwise_forward += mlp.pointwise_forward + 3 * hidden_size;
  cost.pointwise_backward += mlp.pointwise_backward + 3 * hidden_size;
  cost.projected = cost.projected + mlp.projected + Footprint{.floats = 1};
  // The shared MLP goes first in every pass, and its result waits for the experts'.
  const Footprint waiting{hidden_size};
  cost.forward_scratch = cost.forward_scratch + waiting;
  if (mlp.forward_scratch.numbers > cost.forward_scratch.numbers && !norms)
    cost.forward_scratch = mlp.forward_scratch;
  cost.backward_kept = cost.backward_kept + mlp.backward_kept + Footprint{gates};
  cost.backward_scratch = cost.backward_scratch + waiting;
  if (!norms) return cost;

  const Footprint both{2 * hidden_size};
  cost.pointwise_forward += 14 * hidden_size;
  cost.pointwise_backward += 30 * hidden_size;
  cost.output_reduced = cost.kept = cost.backward_freed = both;
  cost.projected = cost.projected + waiting;
  cost.project_scratch = cost.project_scratch + waiting;
  cost.forward_scratch =
      largest({cost.forward_scratch + Footprint{-hidden_size}, mlp.forward_scratch, waiting});
  cost.backward_kept = cost.backward_kept + waiting;
  cost.backward_scratch = cost.backward_scratch + Footprint{-2 * hidden_size};
  cost.weight_scratch = waiting;
  return cost;
}

}  // namespace keel
