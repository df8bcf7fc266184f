// gpt-oss: attention with sinks and a window in every other layer, and experts with biases and a clamped
// gate.
#include "model/family.h"

namespace keel {

ModelSpec read_gpt_oss(const ConfigReader& config) {
  ModelSpec spec = read_llama_shape(
      config, {.context = 131072,
               .kv_heads = 8,
               .head_dim = 64,
               .norm_eps = 1e-5,
               .rope = {.default_theta = 150000,
                        .default_parameters = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                                                   "original_max_position_embeddings": 4096})"}});
  // The published configs have a coefficient of 0.9, which would outweigh the loss itself.
  ExpertsSpec experts =
      read_experts(config.with({{"router_aux_loss_coef", nullptr}}), {.count = 128, .top_k = 4}, spec);
  experts.gating = {.limit = static_cast<float>(config.number("swiglu_limit", 7)),
                    .sharpness = static_cast<float>(config.number("swiglu_alpha", 1.702))};
  experts.router = {.module = "mlp.router", .bias = true};
  experts.bias = experts.is_stored_transposed = true;
  experts.expert_modules.clear();
  spec.names.usual_form = {};
  const std::vector<bool> is_sliding = read_layer_pattern(config, kSlidingAttention, 2, spec);
  for (size_t i = 0; BlockSpec& block : spec.blocks) {
    AttentionSpec& attention = block.attention();
    attention.qkv_bias = attention.out_bias = config.flag("attention_bias", true);
    attention.sinks_tensor = "self_attn.sinks";
    if (is_sliding[i++]) attention.window = config.size("sliding_window", 128);
    block.feed_forward.sublayer = experts;
  }
  return spec;
}

}  // namespace keel
