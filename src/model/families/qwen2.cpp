// Qwen2 and 2.5: Llama with biased queries, keys and values.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen2(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.context = 32768, .kv_heads = 32});
  for (BlockSpec& block : spec.blocks) block.attention().qkv_bias = true;
  read_qwen_windows(config, spec);
  return spec;
}

}  // namespace keel
