// SmolLM3: Llama with no RoPE in every fourth block.
#include <fmt/format.h>

#include "model/family.h"

namespace keel {

ModelSpec read_smollm3(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config,
      {.context = 32768, .kv_heads = 4, .rope = {.default_theta = 2e6}, .tied = true, .padding_id = 128004});
  read_biases(config, spec);

  // Despite its name, this list has a 1 for each block that does rotate.
  const std::vector<double> listed = config.numbers("no_rope_layers");
  if (config.is_set("no_rope_layers") && listed.size() < spec.blocks.size())
    config.refuse_value("no_rope_layers", fmt::format("must list all {} layers", spec.blocks.size()));
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    const bool rotates =
        listed.empty() ? (i + 1) % config.size("no_rope_layer_interval", 4) != 0 : listed[i] != 0;
    if (!rotates) spec.blocks[i].attention().rope.reset();
  }

  // Unless layer_types says otherwise, a window goes to the blocks without RoPE.
  const int64_t window = config.flag("use_sliding_window", false) ? config.size("sliding_window", 0) : 0;
  if (!read_layer_types(config, window, spec)) {
    for (BlockSpec& block : spec.blocks) block.attention().window = block.attention().rope ? 0 : window;
  }
  return spec;
}

}  // namespace keel
