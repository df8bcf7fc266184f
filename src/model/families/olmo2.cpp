// OLMo 2: Llama with each branch's norm after its sublayer, and norms of the queries and keys over all heads.
#include "model/family.h"

namespace keel {

ModelSpec read_olmo2(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(config, {.norm_eps = 1e-5, .padding_id = 1});
  read_layer_types(config, 0, spec);
  const auto norm = [&](const char* module) { return NormSpec{NormKind::kRms, spec.final_norm.eps, module}; };
  for (BlockSpec& block : spec.blocks) {
    block.mixer.pre_norm = block.feed_forward.pre_norm = std::nullopt;
    block.mixer.post_norm = norm("post_attention_layernorm");
    block.feed_forward.post_norm = norm("post_feedforward_layernorm");
    AttentionSpec& attention = block.attention();
    attention.qkv_bias = attention.out_bias = config.flag("attention_bias", false);
    attention.qk_norm = {
        .query = norm("self_attn.q_norm"), .key = norm("self_attn.k_norm"), .spans_heads = true};
  }
  return spec;
}

}  // namespace keel
