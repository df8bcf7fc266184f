// Granite: Llama with four multipliers.
#include "model/family.h"

namespace keel {

ModelSpec read_granite(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {});
  read_biases(config, spec);
  read_layer_types(config, 0, spec);
  spec.embedding_scale = config.number("embedding_multiplier", 1);
  spec.logit_scale = 1 / config.number("logits_scaling", 1);
  for (BlockSpec& block : spec.blocks) {
    block.mixer.scale = block.feed_forward.scale = config.number("residual_multiplier", 1);
    block.attention().scale = config.number("attention_multiplier", 1);
  }
  return spec;
}

}  // namespace keel
