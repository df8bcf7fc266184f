#include "model/sublayers/gated_delta_net.h"

#include <algorithm>

namespace keel {

DeltaRuleShape GatedDeltaNetSpec::shape(const TensorRank& rank) const {
  const int64_t own = rank.share({key_heads, Sharding::kQueryHeads}).count;
  return {own, own * (value_heads / key_heads), key_dim, value_dim};
}

void GatedDeltaNetSpec::add_parameters(int64_t hidden_size, ParameterList& list) const {
  const auto by_key_head = [&](int64_t size) { return Dim{size, Sharding::kQueryHeads, size / key_heads}; };
  const Dim keys = by_key_head(key_heads * key_dim);
  const Dim values = by_key_head(value_heads * value_dim);
  const Dim heads = by_key_head(value_heads);
  const auto channels = [&](const std::string& name, const std::string& stored) {
    return std::vector<ParameterList::Output>{
        {name + "_query", stored, keys}, {name + "_key", stored, keys}, {name + "_value", stored, values}};
  };

  std::vector<ParameterList::Output> outputs = channels("delta", module + ".in_proj_qkv");
  outputs.insert(outputs.end(), {{"delta_gate", module + ".in_proj_z", values},
                                 {"delta_beta", module + ".in_proj_b", heads},
                                 {"delta_step", module + ".in_proj_a", heads}});
  list.add_linear("delta_in", outputs, {hidden_size});

  Parameter& convolution = list.add_table("conv", channels("conv", module + ".conv1d"), {taps});
  convolution.stays_whole = true;
  for (Part& part : convolution.parts) part.hub.shape = {part.hub.shape[0], 1, taps};

  std::vector<Part>& decay = list.add_vector("decay", {{"decay.log_rate", module + ".A_log", heads},
                                                       {"decay.step_bias", module + ".dt_bias", heads}})
                                 .parts;
  decay[0].init_log_uniform = {0.01, 16};
  decay[1].init_mean = 1;

  list.add_norm("delta_out_norm", norm(), {value_dim, Sharding::kOneHead});
  list.add_output_linear({"delta_out", module + ".out_proj", {hidden_size}}, values, false);
}

SublayerCost GatedDeltaNetSpec::cost(int64_t hidden_size, const TensorRank& rank) const {
  const DeltaRuleShape own = shape(rank);
  const int64_t values = own.value_heads * value_dim;
  const int64_t channels = 2 * own.key_heads * key_dim + values;
  const int64_t all = channels + values + 2 * own.value_heads;
  return {.input_projections = {{hidden_size, all}},
          .delta_rule = own,
          .output_projections = {{values, hidden_size}},
          .pointwise_forward = 5 * channels + 10 * values,
          .pointwise_backward = 11 * channels + 20 * values,
          .projected = {all + channels},  // and the convolution's activation
          .project_scratch = {channels},
          .kept = {values},
          // The gate, the normed result and their product; by the output projection, only the last.
          .forward_scratch = {std::max(3 * values - hidden_size, values)},
          .backward_kept = {all + values},
          .backward_scratch = {std::max(3 * values, channels)},
          .backward_freed = {all + channels + values},
          // For each chunk of 64 tokens, a state and its gradient, and the chunk's own matrices.
          .portable_scratch = {.floats = own.value_heads *
                                         (key_dim * value_dim / 32 + 10 * key_dim + 7 * value_dim + 8 * 64)}};
}

}  // namespace keel
