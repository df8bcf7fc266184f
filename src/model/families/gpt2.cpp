#include <fmt/format.h>

#include <cmath>

#include "model/families/families.h"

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
                .final_norm = "ln_f",
                .head = "lm_head",
                .attention_norm = "ln_1",
                .query = "attn.c_attn",
                .key = "attn.c_attn",
                .value = "attn.c_attn",
                .out = "attn.c_proj",
                .mlp_norm = "ln_2",
                .up = "mlp.c_fc",
                .down = "mlp.c_proj",
                .transposed = true};
  spec.vocab_size = config.size("vocab_size", 50257);
  spec.hidden_size = config.size(key("n_embd", "hidden_size"), 768);
  spec.mlp_size = config.size("n_inner", 4 * spec.hidden_size);
  spec.context = config.size(key("n_positions", "max_position_embeddings"), 1024);
  const char* heads_key = key("n_head", "num_attention_heads");
  spec.heads = spec.kv_heads = config.integer(heads_key, 1, kMaxHeads, 12);
  spec.head_dim = spec.hidden_size / spec.heads;
  if (spec.hidden_size % spec.heads != 0 || spec.head_dim > kMaxHeadDim) {
    config.refuse_value(heads_key, fmt::format("must divide the hidden size, {}, into heads of at most {}",
                                               spec.hidden_size, kMaxHeadDim));
  }

  const int64_t blocks = config.integer(key("n_layer", "num_hidden_layers"), 1, kMaxBlocks, 12);
  const double scale =
      config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<double>(spec.head_dim)) : 1;
  const bool by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  for (int64_t depth = 1; depth <= blocks; ++depth) {
    spec.blocks.push_back({.attention_scale = by_depth ? scale / static_cast<double>(depth) : scale});
  }

  spec.norm = NormKind::kLayer;
  spec.norm_eps = config.number("layer_norm_epsilon", 1e-5);
  spec.activation = read_activation(config, "activation_function", "gelu_new");
  spec.gated = false;
  spec.qkv_bias = spec.out_bias = spec.mlp_bias = true;
  spec.tied = config.flag("tie_word_embeddings", true);
  spec.init_std = config.number("initializer_range", 0.02);
  spec.branch_init_std = spec.init_std / std::sqrt(2.0 * static_cast<double>(blocks));
  return spec;
}

}  // namespace keel
