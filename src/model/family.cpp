#include "model/family.h"

#include <fmt/format.h>

#include <cmath>

namespace keel {

ConfigReader read_text_config(const ConfigReader& config) {
  std::optional<ConfigReader> text = config.object("text_config");
  if (!text)
    config.refuse_value("text_config", "must describe the text model; use the config.json saved with it");
  return std::move(*text);
}

ModelSpec read_wrapped(const ConfigReader& config, const ConfigReader& text, const std::string& family) {
  ModelSpec spec = read_family(text.with({{"model_type", family}}));
  spec.names.prefix = "model.language_model.";
  spec.names.stored_prefix.clear();
  spec.tied = config.flag("tie_word_embeddings", spec.tied);
  return spec;
}

AttentionSpec read_grouped_attention(const ConfigReader& config, const LlamaDefaults& defaults,
                                     int64_t hidden_size) {
  config.require_neutral("per_layer_config", "{}", "settings that differ between layers");
  const int64_t heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const std::string kv_key = "num_key_value_heads";
  const int64_t kv_heads =
      config.size(kv_key, config.has(kv_key) ? heads : defaults.kv_heads.value_or(heads));
  if (heads % kv_heads != 0)
    config.refuse_value(kv_key, fmt::format("must divide the {} attention heads", heads));
  const int64_t head_dim = config.size("head_dim", defaults.head_dim.value_or(hidden_size / heads));
  if (head_dim % 2 != 0 || head_dim == 0 || head_dim > kMaxHeadDim)
    config.refuse_value("head_dim",
                        fmt::format("must be even and from 2 to {}, not {}", kMaxHeadDim, head_dim));
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_dim = head_dim,
          .scale = 1 / std::sqrt(static_cast<double>(head_dim)),
          .rope = 0,
          .query_module = "self_attn.q_proj",
          .key_module = "self_attn.k_proj",
          .value_module = "self_attn.v_proj",
          .out_module = "self_attn.o_proj"};
}

ModelSpec read_llama_shape(const ConfigReader& config, const LlamaDefaults& defaults) {
  ModelSpec spec;
  spec.names = {.prefix = "model.", .embedding = "embed_tokens", .blocks = "layers", .head = "lm_head"};
  spec.vocab_size = config.size("vocab_size");
  spec.hidden_size = config.size("hidden_size");
  spec.context = config.size("max_position_embeddings", defaults.context);

  const MlpSpec mlp{.size = config.size("intermediate_size"),
                    .activation = read_activation(config, defaults.activation_key, defaults.activation),
                    .gate_module = "mlp.gate_proj",
                    .up_module = "mlp.up_proj",
                    .down_module = "mlp.down_proj"};
  const AttentionSpec attention = read_grouped_attention(config, defaults, spec.hidden_size);
  const double eps = config.number("rms_norm_eps", defaults.norm_eps);
  spec.blocks.assign(config.integer("num_hidden_layers", 1, kMaxBlocks),
                     {{NormSpec{NormKind::kRms, eps, "input_layernorm"}, attention},
                      {NormSpec{NormKind::kRms, eps, "post_attention_layernorm"}, mlp}});
  spec.final_norm = {NormKind::kRms, eps, "norm"};

  spec.tied = config.flag("tie_word_embeddings", defaults.tied);
  spec.rope_keys = defaults.rope;
  spec.ropes = {read_rope(config, attention.head_dim, spec.context, spec.rope_keys)};
  spec.init_std = spec.output_init_std = config.number("initializer_range", 0.02);
  if (config.is_set("pad_token_id") || (defaults.padding_id && !config.has("pad_token_id"))) {
    // A negative id counts from the end, as in PyTorch.
    const int64_t id =
        config.integer("pad_token_id", -spec.vocab_size, spec.vocab_size - 1, defaults.padding_id);
    spec.padding_id = id < 0 ? id + spec.vocab_size : id;
  }
  return spec;
}

void read_biases(const ConfigReader& config, ModelSpec& spec) {
  for (BlockSpec& block : spec.blocks) {
    block.attention().qkv_bias = block.attention().out_bias = config.flag("attention_bias", false);
    block.mlp().bias = config.flag("mlp_bias", false);
  }
}

int64_t read_window(const ConfigReader& config) {
  return config.size("sliding_window", config.has("sliding_window") ? 0 : 4096);
}

bool read_layer_types(const ConfigReader& config, int64_t window, ModelSpec& spec) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) return false;
  if (types.size() != spec.blocks.size()) {
    config.refuse_value("layer_types", fmt::format("must list all {} layers", spec.blocks.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == "sliding_attention" && window > 0) {
      spec.blocks[i].attention().window = window;
    } else if (types[i] != "full_attention") {
      config.refuse_value("layer_types",
                          fmt::format("has \"{}\", but Keel supports only full_attention, and "
                                      "sliding_attention where the family has a sliding_window in use",
                                      types[i]));
    }
  }
  return true;
}

std::vector<bool> read_layer_pattern(const ConfigReader& config, const std::string& other, int64_t period,
                                     const ModelSpec& spec) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != spec.blocks.size())
    config.refuse_value("layer_types", fmt::format("must list all {} layers", spec.blocks.size()));
  std::vector<bool> pattern(spec.blocks.size());
  for (size_t i = 0; i < pattern.size(); ++i) {
    pattern[i] = types.empty() ? (i + 1) % period != 0 : types[i] == other;
    if (!types.empty() && !pattern[i] && types[i] != kFullAttention) {
      config.refuse_value("layer_types", fmt::format("has \"{}\", but this family has only {} and {}",
                                                     types[i], kFullAttention, other));
    }
  }
  return pattern;
}

void set_sliding_layers(const ConfigReader& config, const std::vector<bool>& is_sliding, int64_t window,
                        ModelSpec& spec) {
  spec.ropes.push_back(
      read_rope(config, spec.blocks[0].attention().head_dim, spec.context, spec.rope_keys, true));
  for (size_t i = 0; i < is_sliding.size(); ++i) {
    if (!is_sliding[i]) continue;
    spec.blocks[i].attention().window = window;
    spec.blocks[i].attention().rope = 1;
  }
}

void read_qwen_windows(const ConfigReader& config, ModelSpec& spec) {
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  if (read_layer_types(config, window, spec)) return;
  const auto first = static_cast<size_t>(config.integer("max_window_layers", 0, kMaxBlocks, 28));
  for (size_t i = first; i < spec.blocks.size(); ++i) spec.blocks[i].attention().window = window;
}

ExpertsSpec read_experts(const ConfigReader& config, const ExpertDefaults& defaults, ModelSpec& spec) {
  config.require_neutral("router_jitter_noise", "0", "noise in the router's input");
  const char* alias = "num_local_experts";
  const int64_t count =
      config.integer(config.is_set(alias) ? alias : defaults.count_key, 1, kMaxExperts, defaults.count);
  if (config.integer(defaults.count_key, 1, kMaxExperts, count) != count)
    config.refuse_value(defaults.count_key,
                        fmt::format("contradicts the {} of {}; make them equal", count, alias));
  const int64_t top_k = config.size(defaults.top_k_key, defaults.top_k);
  if (top_k > count)
    config.refuse_value(defaults.top_k_key, fmt::format("must be at most the {} experts", count));
  const char* balance = "router_aux_loss_coef";
  spec.expert_balance =
      config.is_set(balance) && !config.is_nonzero(balance) ? 0 : config.number(balance, defaults.balance);
  spec.names.usual_form = {.separate_experts = true};
  const MlpSpec& mlp = spec.blocks[0].mlp();
  return {.count = count,
          .top_k = top_k,
          .size = mlp.size,
          .gating = {mlp.activation},
          .router = {"mlp.gate"},
          .module = "mlp.experts",
          .expert_modules = {"gate_proj", "up_proj", "down_proj"}};
}

MlpSpec shared_expert(MlpSpec mlp, int64_t size, const std::string& module) {
  mlp.size = size;
  mlp.gate_module = module + ".gate_proj";
  mlp.up_module = module + ".up_proj";
  mlp.down_module = module + ".down_proj";
  return mlp;
}

void add_head_norms(ModelSpec& spec) {
  for (BlockSpec& block : spec.blocks) {
    block.attention().qk_norm = {spec.final_norm.of("self_attn.q_norm"),
                                 spec.final_norm.of("self_attn.k_norm")};
  }
}

void add_spanning_norms(const ConfigReader& config, ModelSpec& spec) {
  add_head_norms(spec);
  for (BlockSpec& block : spec.blocks) {
    AttentionSpec& attention = block.attention();
    attention.qkv_bias = attention.out_bias = config.flag("attention_bias", false);
    if (attention.qk_norm) attention.qk_norm->spans_heads = true;
  }
}

void make_olmo(const ConfigReader& config, ModelSpec& spec) {
  add_spanning_norms(config, spec);
  for (BlockSpec& block : spec.blocks) {
    block.mixer.pre_norm = block.feed_forward.pre_norm = std::nullopt;
    block.mixer.post_norm = spec.final_norm.of("post_attention_layernorm");
    block.feed_forward.post_norm = spec.final_norm.of("post_feedforward_layernorm");
  }
}

ModelSpec read_gemma_shape(const ConfigReader& config, const RopeKeys& rope, bool has_zero_centered_norms) {
  ModelSpec spec = read_llama_shape(
      config.with_defaults({{"hidden_size", 2304}, {"intermediate_size", 9216}, {"num_attention_heads", 8}}),
      {.context = 131072,
       .kv_heads = 4,
       .head_dim = 256,
       .rope = rope,
       .tied = true,
       .padding_id = 0,
       .activation_key = "hidden_activation",
       .activation = "gelu_pytorch_tanh"});
  spec.final_norm.is_zero_centered = has_zero_centered_norms;
  spec.embedding_scale = std::sqrt(static_cast<double>(spec.hidden_size));
  spec.logit_cap = config.number("final_logit_softcapping", 0);
  add_head_norms(spec);
  for (BlockSpec& block : spec.blocks) {
    block.attention().qkv_bias = block.attention().out_bias = config.flag("attention_bias", false);
    block.mixer.pre_norm = spec.final_norm.of("input_layernorm");
    block.mixer.post_norm = spec.final_norm.of("post_attention_layernorm");
    block.feed_forward.pre_norm = spec.final_norm.of("pre_feedforward_layernorm");
    block.feed_forward.post_norm = spec.final_norm.of("post_feedforward_layernorm");
  }
  return spec;
}

AttentionSpec read_multi_head_attention(const ConfigReader& config, const std::string& heads_key,
                                        int64_t default_heads, int64_t hidden_size) {
  config.require_neutral("per_layer_config", "{}", "settings that differ between layers");
  const int64_t heads = config.integer(heads_key, 1, kMaxHeads, default_heads);
  const int64_t head_dim = hidden_size / heads;
  if (hidden_size % heads != 0 || head_dim > kMaxHeadDim) {
    config.refuse_value(heads_key, fmt::format("must divide the hidden size, {}, into heads of at most {}",
                                               hidden_size, kMaxHeadDim));
  }
  return {.heads = heads,
          .kv_heads = heads,
          .head_dim = head_dim,
          .scale = 1 / std::sqrt(static_cast<double>(head_dim))};
}

Activation read_activation(const ConfigReader& config, const std::string& key, const std::string& fallback) {
  return config.choice<Activation>(key, fallback,
                                   {{"silu", Activation::kSilu},
                                    {"swish", Activation::kSilu},
                                    {"gelu", Activation::kGelu},
                                    {"gelu_new", Activation::kGeluTanh},
                                    {"gelu_fast", Activation::kGeluTanh},
                                    {"gelu_pytorch_tanh", Activation::kGeluTanh},
                                    {"relu", Activation::kRelu}});
}

}  // namespace keel
