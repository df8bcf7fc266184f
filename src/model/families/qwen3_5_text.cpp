// Qwen 3.5: gated delta nets in three layers of four and gated attention in the others, with norms that
// multiply by 1 + weight.
#include "model/family.h"

namespace keel {

ModelSpec read_qwen3_5_text(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config, {.context = 32768,
               .kv_heads = 4,
               .head_dim = 256,
               .rope = {.fraction = kRopeFraction, .default_fraction = 0.25, .is_in_version_4 = false}});
  spec.names.stored_prefix = "model.language_model.";
  spec.names.unused = {"mtp"};
  spec.final_norm.is_zero_centered = true;
  add_head_norms(spec);

  const GatedDeltaNetSpec delta_net{.key_heads = config.integer("linear_num_key_heads", 1, kMaxHeads, 16),
                                    .value_heads = config.integer("linear_num_value_heads", 1, kMaxHeads, 32),
                                    .key_dim = config.integer("linear_key_head_dim", 1, kMaxHeadDim, 128),
                                    .value_dim = config.integer("linear_value_head_dim", 1, kMaxHeadDim, 128),
                                    .taps = config.integer("linear_conv_kernel_dim", 1, 64, 4),
                                    .activation = spec.blocks[0].mlp().activation,
                                    .norm_eps = spec.final_norm.eps,
                                    .module = "linear_attn"};
  if (delta_net.value_heads % delta_net.key_heads != 0)
    config.refuse_value("linear_num_value_heads", "must be a multiple of linear_num_key_heads");

  const std::vector<bool> is_linear =
      read_layer_pattern(config, "linear_attention", config.size("full_attention_interval", 4), spec);
  for (size_t i = 0; BlockSpec& block : spec.blocks) {
    block.mixer.pre_norm = spec.final_norm.of("input_layernorm");
    block.feed_forward.pre_norm = spec.final_norm.of("post_attention_layernorm");
    AttentionSpec& attention = block.attention();
    attention.qkv_bias = attention.out_bias = config.flag("attention_bias", false);
    attention.is_gated = attention.is_stored_by_head = true;
    if (is_linear[i++]) block.mixer.sublayer = delta_net;
  }
  return spec;
}

}  // namespace keel
