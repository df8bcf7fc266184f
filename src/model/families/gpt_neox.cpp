// GPT-NeoX and Pythia: a parallel residual, RoPE on part of each head, and each head's query, key and value
// stored together.
#include "model/family.h"

namespace keel {

ModelSpec read_gpt_neox(const ConfigReader& config) {
  ModelSpec spec;
  spec.names = {.prefix = "gpt_neox.",
                .embedding = "embed_in",
                .blocks = "layers",
                .head = "lm_head",
                .stored_head = "embed_out"};
  spec.vocab_size = config.size("vocab_size", 50432);
  spec.hidden_size = config.size("hidden_size", 6144);
  spec.context = config.size("max_position_embeddings", 2048);

  AttentionSpec attention = read_multi_head_attention(config, "num_attention_heads", 64, spec.hidden_size);
  attention.rope = 0;
  attention.qkv_bias = attention.out_bias = config.flag("attention_bias", true);
  attention.query_module = attention.key_module = attention.value_module = "attention.query_key_value";
  attention.is_stored_by_head = true;
  attention.out_module = "attention.dense";
  spec.rope_keys = {.theta = "rotary_emb_base", .fraction = "rotary_pct", .default_fraction = 0.25};
  spec.ropes = {read_rope(config, attention.head_dim, spec.context, spec.rope_keys)};

  const MlpSpec mlp{.size = config.size("intermediate_size", 24576),
                    .activation = read_activation(config, "hidden_act", "gelu"),
                    .gated = false,
                    .bias = true,
                    .up_module = "mlp.dense_h_to_4h",
                    .down_module = "mlp.dense_4h_to_h"};
  const double eps = config.number("layer_norm_eps", 1e-5);
  spec.blocks.assign(
      config.integer("num_hidden_layers", 1, kMaxBlocks, 44),
      {{NormSpec{NormKind::kLayer, eps, "input_layernorm"}, attention},
       {NormSpec{NormKind::kLayer, eps, "post_attention_layernorm"}, mlp},
       config.flag("use_parallel_residual", true) ? Residual::kParallel : Residual::kSequential});
  spec.final_norm = {NormKind::kLayer, eps, "final_layer_norm"};

  spec.tied = config.flag("tie_word_embeddings", false);
  spec.init_std = spec.output_init_std = config.number("initializer_range", 0.02);
  return spec;
}

}  // namespace keel
