// Gemma 3: four norms a block that multiply by 1 + weight, and a window in five layers of six.
#include <cmath>

#include "model/family.h"

namespace keel {

ModelSpec read_gemma3_text(const ConfigReader& config) {
  config.require_neutral("use_bidirectional_attention", "false", "attention to later tokens");
  ModelSpec spec = read_gemma_shape(
      config.with_defaults({{"vocab_size", 262208}, {"num_hidden_layers", 26}}),
      {.default_theta = 1e6, .sliding_theta = "rope_local_base_freq", .default_sliding_theta = 1e4}, true);
  for (BlockSpec& block : spec.blocks)
    block.attention().scale = 1 / std::sqrt(config.number("query_pre_attn_scalar", 256));
  const int64_t period = config.size("sliding_window_pattern", 6);
  set_sliding_layers(config, read_layer_pattern(config, kSlidingAttention, period, spec), read_window(config),
                     spec);
  return spec;
}

}  // namespace keel
