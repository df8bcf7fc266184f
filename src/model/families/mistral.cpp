// Mistral: Llama with a sliding window.
#include "model/family.h"

namespace keel {

ModelSpec read_mistral(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.context = 131072, .kv_heads = 8});
  const int64_t window = read_window(config);
  if (!read_layer_types(config, window, spec)) {
    for (BlockSpec& block : spec.blocks) block.attention().window = window;
  }
  return spec;
}

}  // namespace keel
