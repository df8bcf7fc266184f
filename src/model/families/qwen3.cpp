// Qwen3: Llama with a norm of each head's query and key.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.context = 32768, .kv_heads = 32, .head_dim = 128});
  const double eps = spec.final_norm.eps;
  for (BlockSpec& block : spec.blocks) {
    AttentionSpec& attention = block.attention();
    attention.qkv_bias = attention.out_bias = config.flag("attention_bias", false);
    attention.qk_norm = {{NormKind::kRms, eps, "self_attn.q_norm"},
                         {NormKind::kRms, eps, "self_attn.k_norm"}};
  }
  read_qwen_windows(config, spec);
  return spec;
}

}  // namespace keel
