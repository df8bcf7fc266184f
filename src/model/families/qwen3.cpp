// Qwen3: Llama with a norm of each head's query and key.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.context = 32768, .kv_heads = 32, .head_dim = 128});
  add_head_norms(spec);
  for (BlockSpec& block : spec.blocks)
    block.attention().qkv_bias = block.attention().out_bias = config.flag("attention_bias", false);
  read_qwen_windows(config, spec);
  return spec;
}

}  // namespace keel
