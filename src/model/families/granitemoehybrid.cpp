// Granite 4, where it has neither Mamba layers nor experts: Granite under other names, with or without RoPE.
#include <algorithm>

#include "model/family.h"

namespace keel {

ModelSpec read_granitemoehybrid(const ConfigReader& config) {
  config.with_defaults({{"num_local_experts", 8}})
      .require_neutral("num_local_experts", "0", "a mixture of experts");
  const std::string types_key = config.is_set("layer_types") ? "layer_types" : "layers_block_type";
  const std::vector<std::string> types = config.texts(types_key);
  const auto is_attention = [](const std::string& type) {
    return type == "attention" || type == kFullAttention;
  };
  if (types.empty() || !std::ranges::all_of(types, is_attention))
    config.refuse_value(types_key,
                        "has Mamba layers, which Keel does not support; use a model with attention alone");

  ModelSpec spec =
      read_family(config.with({{"model_type", "granite"},
                               {"layer_types", std::vector<std::string>(types.size(), kFullAttention)},
                               {"mlp_bias", false},
                               {"intermediate_size", config.size("shared_intermediate_size", 1024)}}));
  spec.text_family.clear();
  if (config.text("position_embedding_type", "") != "rope") spec.ropes.clear();
  for (BlockSpec& block : spec.blocks) {
    if (spec.ropes.empty()) block.attention().rope.reset();
    block.mlp().gate_module = block.mlp().up_module = "shared_mlp.input_linear";
    block.mlp().down_module = "shared_mlp.output_linear";
  }
  return spec;
}

}  // namespace keel
