// Llama, and the families that differ from it in a few settings.
#include <fmt/format.h>

#include <cmath>

#include "model/families/families.h"
#include "model/rope.h"

namespace keel {
namespace {

// What transformers assumes for a key that config.json leaves out.
struct Defaults {
  int64_t context;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
};

ModelSpec read_shared(const ConfigReader& config, const Defaults& defaults) {
  ModelSpec spec;
  spec.names = {.prefix = "model.",
                .embedding = "embed_tokens",
                .blocks = "layers",
                .final_norm = "norm",
                .head = "lm_head",
                .attention_norm = "input_layernorm",
                .query = "self_attn.q_proj",
                .key = "self_attn.k_proj",
                .value = "self_attn.v_proj",
                .query_norm = "self_attn.q_norm",
                .key_norm = "self_attn.k_norm",
                .out = "self_attn.o_proj",
                .mlp_norm = "post_attention_layernorm",
                .gate = "mlp.gate_proj",
                .up = "mlp.up_proj",
                .down = "mlp.down_proj"};
  spec.vocab_size = config.size("vocab_size");
  spec.hidden_size = config.size("hidden_size");
  spec.mlp_size = config.size("intermediate_size");
  spec.context = config.size("max_position_embeddings", defaults.context);

  spec.heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const std::string kv_key = "num_key_value_heads";
  spec.kv_heads =
      config.size(kv_key, config.has(kv_key) ? spec.heads : defaults.kv_heads.value_or(spec.heads));
  if (spec.heads % spec.kv_heads != 0) {
    config.refuse_value(kv_key, fmt::format("must divide the {} attention heads", spec.heads));
  }
  spec.head_dim = config.size("head_dim", defaults.head_dim.value_or(spec.hidden_size / spec.heads));
  if (spec.head_dim % 2 != 0 || spec.head_dim == 0 || spec.head_dim > kMaxHeadDim) {
    config.refuse_value("head_dim",
                        fmt::format("must be even and from 2 to {}, not {}", kMaxHeadDim, spec.head_dim));
  }
  spec.blocks.assign(config.integer("num_hidden_layers", 1, kMaxBlocks),
                     {.attention_scale = 1 / std::sqrt(static_cast<double>(spec.head_dim))});

  spec.norm_eps = config.number("rms_norm_eps", 1e-6);
  spec.activation = read_activation(config, "hidden_act", "silu");
  spec.tied = config.flag("tie_word_embeddings", false);
  spec.rope = read_rope(config, spec.head_dim, spec.context);
  spec.init_std = spec.branch_init_std = config.number("initializer_range", 0.02);
  if (config.is_set("pad_token_id")) {
    // A negative id counts from the end, as in PyTorch.
    const int64_t id = config.integer("pad_token_id", -spec.vocab_size, spec.vocab_size - 1);
    spec.padding_id = id < 0 ? id + spec.vocab_size : id;
  }
  return spec;
}

// A window that is left out is 4,096; one that is null is none.
int64_t read_window(const ConfigReader& config) {
  return config.size("sliding_window", config.has("sliding_window") ? 0 : 4096);
}

// Returns whether the config lists the kinds of its layers.
bool read_layer_types(const ConfigReader& config, int64_t window, ModelSpec& spec) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) return false;
  if (types.size() != spec.blocks.size()) {
    config.refuse_value("layer_types", fmt::format("must list all {} layers", spec.blocks.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == "sliding_attention" && window > 0) {
      spec.blocks[i].window = window;
    } else if (types[i] != "full_attention") {
      config.refuse_value("layer_types",
                          fmt::format("has \"{}\", but Keel supports only full_attention, and "
                                      "sliding_attention where the family has a sliding_window in use",
                                      types[i]));
    }
  }
  return true;
}

void read_qwen_windows(const ConfigReader& config, ModelSpec& spec) {
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  if (read_layer_types(config, window, spec)) return;
  const auto first = static_cast<size_t>(config.integer("max_window_layers", 0, kMaxBlocks, 28));
  for (size_t i = first; i < spec.blocks.size(); ++i) spec.blocks[i].window = window;
}

}  // namespace

ModelSpec read_llama(const ConfigReader& config) {
  ModelSpec spec = read_shared(config, {.context = 2048});
  spec.qkv_bias = spec.out_bias = config.flag("attention_bias", false);
  spec.mlp_bias = config.flag("mlp_bias", false);
  read_layer_types(config, 0, spec);
  return spec;
}

ModelSpec read_mistral(const ConfigReader& config) {
  ModelSpec spec = read_shared(config, {.context = 131072, .kv_heads = 8});
  const int64_t window = read_window(config);
  if (!read_layer_types(config, window, spec)) {
    for (BlockSpec& block : spec.blocks) block.window = window;
  }
  return spec;
}

ModelSpec read_qwen2(const ConfigReader& config) {
  ModelSpec spec = read_shared(config, {.context = 32768, .kv_heads = 32});
  spec.qkv_bias = true;
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec read_qwen3(const ConfigReader& config) {
  ModelSpec spec = read_shared(config, {.context = 32768, .kv_heads = 32, .head_dim = 128});
  spec.qkv_bias = spec.out_bias = config.flag("attention_bias", false);
  spec.qk_norm = true;
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec read_granite(const ConfigReader& config) {
  ModelSpec spec = read_llama(config);
  spec.embedding_scale = config.number("embedding_multiplier", 1);
  spec.residual_scale = config.number("residual_multiplier", 1);
  spec.logit_scale = 1 / config.number("logits_scaling", 1);
  const double attention_scale = config.number("attention_multiplier", 1);
  for (BlockSpec& block : spec.blocks) block.attention_scale = attention_scale;
  return spec;
}

}  // namespace keel
