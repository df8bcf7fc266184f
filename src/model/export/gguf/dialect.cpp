#include "model/export/gguf/dialect.h"

#include <algorithm>
#include <map>

#include "base/console.h"
#include "base/error.h"
#include "model/export/gguf/rotary.h"

namespace keel::gguf {
namespace {

constexpr Dialect like_llama(std::string_view name) {
  return {.name = name,
          .pairs_neighbours = true,
          .has_biases = true,
          .has_rope_table = true,
          .has_longrope = true};
}

constexpr Dialect like_gemma(std::string_view name, bool has_rope_table) {
  return {.name = name,
          .activation = Activation::kGeluTanh,
          .has_windows = true,
          .has_rope_table = has_rope_table,
          .scales_by_weights = true};
}

constexpr Dialect kOlmo = {.name = "olmo2", .needs_head = true, .splits_hidden = true, .has_windows = true};

// By the family of the text model.
const std::map<std::string_view, Dialect>& dialects() {
  static const std::map<std::string_view, Dialect> kDialects = {
      {"apertus",
       {.name = "apertus",
        .has_biases = true,
        .needs_head = true,
        .has_rope_table = true,
        .has_longrope = true}},
      {"gemma3_text", like_gemma("gemma3", false)},
      {"gemma4_text", like_gemma("gemma4", true)},
      {"gpt2",
       {.name = "gpt2",
        .activation = Activation::kGeluTanh,
        .fuses = true,
        .has_biases = true,
        .scales_by_weights = true}},
      {"gpt_neox",
       {.name = "gptneox",
        .activation = Activation::kGeluTanh,
        .fuses = true,
        .has_biases = true,
        .needs_head = true}},
      {"granite", like_llama("granite")},
      {"granitemoehybrid", like_llama("granite")},
      {"llama", like_llama("llama")},
      {"ministral3", like_llama("mistral3")},
      {"mistral", like_llama("llama")},
      {"olmo2", kOlmo},
      {"olmo3", kOlmo},
      {"phi3", {.name = "phi3", .fuses = true, .splits_hidden = true, .has_longrope = true}},
      {"qwen2", {.name = "qwen2", .has_biases = true, .splits_hidden = true}},
      {"qwen3", {.name = "qwen3"}},
      {"qwen3_5_text", {.name = "qwen35"}},
      {"smollm3", {.name = "smollm3", .pairs_neighbours = true}}};
  return kDialects;
}

bool is_full_attention(const BlockSpec& block) {
  return attention_in(block) != nullptr && !is_sliding(block);
}

// Each of the next functions returns a setting that the architecture cannot follow, and relies on those
// above.
using Obstacle = std::optional<std::string_view>;

// GPT-NeoX's usual GELU differs from llama.cpp's by less than 5e-4, as much as llama.cpp rounds it by.
bool approximates_gelu(const ModelSpec& spec) {
  return spec.text_family == "gpt_neox" && spec.blocks[0].mlp().activation == Activation::kGelu;
}

Obstacle mlp_obstacle(const ModelSpec& spec, const Dialect& dialect) {
  const MlpSpec& mlp = spec.blocks[0].mlp();
  if (mlp.bias && !dialect.has_biases) return "mlp_bias";
  if (dialect.name == "apertus") return mlp.xielu_module.empty() ? "any hidden_act but xielu" : Obstacle();
  if (mlp.activation == dialect.activation || approximates_gelu(spec)) return {};
  if (dialect.activation == Activation::kSilu) return "any hidden_act but silu";
  if (dialect.name == "gpt2") return "any activation_function but gelu_new";
  if (dialect.name == "gptneox") return "any hidden_act but a gelu";
  return "any hidden_activation but gelu_pytorch_tanh";
}

Obstacle layer_obstacle(const ModelSpec& spec, const Dialect& dialect) {
  if (dialect.name == "gemma4") {
    if (std::ranges::none_of(spec.blocks, is_sliding)) return "layer_types that have no sliding_attention";
  } else if (!full_attention_period(spec)) {
    return "layer_types that do not have full_attention at a fixed interval";
  }
  int64_t own_kv = 0;  // the layers that borrow none come first
  for (int64_t i = 0; const BlockSpec& block : spec.blocks) {
    const bool is_fourth = ++i % 4 == 0;
    const AttentionSpec* attention = attention_in(block);
    if (attention == nullptr) continue;
    if (is_sliding(block) && attention->window == 0) return "sliding_attention and no sliding_window";
    if (dialect.name == "smollm3" && attention->rope.has_value() == is_fourth)
      return "no_rope_layers other than every fourth layer";
    if (!attention->kv_lender) {
      ++own_kv;
    } else if (own_kv < 2 || attention->kv_lender != own_kv - (is_sliding(block) ? 2 : 1)) {
      return "num_kv_shared_layers that do not follow a sliding_attention and then a full_attention layer";
    }
  }
  return {};
}

Obstacle delta_net_obstacle(const ModelSpec& spec, const Dialect& dialect) {
  if (dialect.name != "qwen35") return {};
  if (full_attention_period(spec) == 1) return "layer_types that have no linear_attention";
  const auto& net = std::get<GatedDeltaNetSpec>(spec.blocks[0].mixer.sublayer);
  if (net.key_dim != net.value_dim) return "a linear_value_head_dim other than its linear_key_head_dim";
  if (net.taps < 2) return "a linear_conv_kernel_dim of 1";
  return {};
}

Obstacle attention_obstacle(const ModelSpec& spec, const Dialect& dialect) {
  const AttentionSpec& attention = main_attention(spec);
  if (attention.out_bias && !dialect.has_biases) return "attention_bias";
  if (dialect.splits_hidden && attention.queries().size != spec.hidden_size)
    return "a head_dim other than hidden_size / num_attention_heads";
  return {};
}

Obstacle rope_obstacle(const ModelSpec& spec, const Dialect& dialect, const Rotary& rotary) {
  if (!rotary.long_divisors.empty()) {
    if (!dialect.has_longrope) return "a rope_scaling of the type longrope";
  } else if (!rotary.divisors.empty() && !dialect.has_rope_table) {
    return "a rope_scaling other than linear, or yarn with the default beta_fast, beta_slow and truncate";
  }
  if (std::ranges::none_of(spec.blocks, is_sliding)) return {};
  if (!is_unscaled(spec.ropes.at(1))) return "rope_parameters that scale sliding_attention";
  if (dialect.name == "olmo2" && spec.ropes[1].theta != spec.ropes[0].theta)
    return "a rope_theta that differs between its types of layer";
  return {};
}

Obstacle find_obstacle(const ModelSpec& spec, const Dialect& dialect, const Rotary& rotary) {
  for (const auto find : {mlp_obstacle, layer_obstacle, delta_net_obstacle, attention_obstacle}) {
    if (const Obstacle obstacle = find(spec, dialect)) return obstacle;
  }
  return rope_obstacle(spec, dialect, rotary);
}

}  // namespace

const Dialect& choose_dialect(const ModelSpec& spec, const Rotary& rotary, const Path& config_file) {
  const auto own = dialects().find(spec.text_family);
  if (own == dialects().end())
    refuse("{}: model_type = \"{}\" has no GGUF form yet; export with --format hf", config_file, spec.family);
  if (spec.experts() != nullptr)
    refuse("{}: experts have no GGUF form yet; export with --format hf", config_file);
  const Obstacle obstacle = find_obstacle(spec, own->second, rotary);
  if (!obstacle) {
    if (approximates_gelu(spec))
      warn("{}: llama.cpp computes hidden_act = \"gelu\" by its tanh approximation", config_file);
    return own->second;
  }
  if (const Dialect& llama = dialects().at("llama");
      spec.text_family == "qwen2" && !find_obstacle(spec, llama, rotary)) {
    note("llama.cpp's qwen2 cannot follow {}, so the file names its llama, which computes the same",
         *obstacle);
    return llama;
  }
  refuse("{}: llama.cpp cannot run a {} model with {}; export with --format hf", config_file, spec.family,
         *obstacle);
}

const AttentionSpec& main_attention(const ModelSpec& spec) {
  return std::ranges::find_if(spec.blocks, is_full_attention)->attention();
}

std::optional<int64_t> full_attention_period(const ModelSpec& spec) {
  const int64_t period = std::ranges::find_if(spec.blocks, is_full_attention) - spec.blocks.begin() + 1;
  if (period > std::ssize(spec.blocks)) return {};
  for (int64_t i = 0; const BlockSpec& block : spec.blocks) {
    if (is_full_attention(block) != (++i % period == 0)) return {};
  }
  return period;
}

}  // namespace keel::gguf
