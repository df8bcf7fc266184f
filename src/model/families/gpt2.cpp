// GPT-2: learned positions, layer norms, biases, and matrices that are stored transposed.
#include <cmath>

#include "model/family.h"

namespace keel {

ModelSpec read_gpt2(const ConfigReader& config) {
  config.require_neutral("add_cross_attention", "false", "attention to an encoder");
  // transformers also takes the other families' names for the sizes, and prefers them.
  const auto key = [&](const char* own, const char* common) { return config.is_set(common) ? common : own; };

  ModelSpec spec;
  spec.names = {.prefix = "transformer.",
                .embedding = "wte",
                .positions = "wpe",
                .blocks = "h",
                .head = "lm_head",
                .transposed = true};
  spec.vocab_size = config.size("vocab_size", 50257);
  spec.hidden_size = config.size(key("n_embd", "hidden_size"), 768);
  spec.context = config.size(key("n_positions", "max_position_embeddings"), 1024);
  spec.learned_positions = true;

  AttentionSpec attention =
      read_multi_head_attention(config, key("n_head", "num_attention_heads"), 12, spec.hidden_size);
  if (!config.flag("scale_attn_weights", true)) attention.scale = 1;
  attention.qkv_bias = attention.out_bias = true;
  attention.query_module = attention.key_module = attention.value_module = "attn.c_attn";
  attention.out_module = "attn.c_proj";
  const MlpSpec mlp{.size = config.size("n_inner", 4 * spec.hidden_size),
                    .activation = read_activation(config, "activation_function", "gelu_new"),
                    .gated = false,
                    .bias = true,
                    .up_module = "mlp.c_fc",
                    .down_module = "mlp.c_proj"};
  const double eps = config.number("layer_norm_epsilon", 1e-5);
  const int64_t blocks = config.integer(key("n_layer", "num_hidden_layers"), 1, kMaxBlocks, 12);
  spec.blocks.assign(blocks, {{NormSpec{NormKind::kLayer, eps, "ln_1"}, attention},
                              {NormSpec{NormKind::kLayer, eps, "ln_2"}, mlp}});
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) {
    for (int64_t i = 0; i < blocks; ++i) spec.blocks[i].attention().scale /= static_cast<double>(i + 1);
  }
  spec.final_norm = {NormKind::kLayer, eps, "ln_f"};

  spec.tied = config.flag("tie_word_embeddings", true);
  spec.init_std = config.number("initializer_range", 0.02);
  spec.output_init_std = spec.init_std / std::sqrt(2.0 * static_cast<double>(blocks));
  return spec;
}

}  // namespace keel
