#include "model/export/gguf/architecture.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "model/adapter_table.h"
#include "model/config_edits.h"
#include "model/rope.h"

namespace keel::gguf {
namespace {

// In the families that have a GGUF form, all blocks have the same sizes.
const AttentionSpec& attention_of(const ModelSpec& spec) { return spec.blocks.front().attention(); }
const MlpSpec& mlp_of(const ModelSpec& spec) { return spec.blocks.front().mlp(); }

// Rotary positions in llama.cpp's terms.
struct Rotary {
  double theta = 0;
  std::string scaling;  // "linear", "yarn", or empty
  double factor = 1;
  int64_t original_context = 0;
  double amplitude = 1;         // beyond what `scaling` gives
  std::vector<float> divisors;  // of each unscaled frequency, where `scaling` cannot give them
};

Rotary describe_rotary(const ModelSpec& spec, const Path& config_file) {
  Json config = read_json_object(config_file);
  spell_rope_for_both_versions(config, spec.rope_keys);
  const auto number = [](const Json& object, const char* key, double otherwise) {
    return object.contains(key) && object[key].is_number() ? object[key].get<double>() : otherwise;
  };
  Rotary rotary{.theta = number(config, "rope_theta", 10000), .amplitude = spec.ropes.front().amplitude};
  const auto rope_with = [&](Json keys) {
    keys["rope_theta"] = rotary.theta;
    const Json plain = {{"rope_parameters", keys}};
    return read_rope(ConfigReader(plain, config_file), attention_of(spec).head_dim, spec.context);
  };
  const auto is_the_models = [&](const RopeSpec& rope) {
    return std::ranges::equal(rope.frequencies, spec.ropes.front().frequencies,
                              [](float a, float b) { return std::abs(a - b) <= 1e-6F * b; });
  };
  const RopeSpec unscaled = rope_with(Json::object());
  if (is_the_models(unscaled)) return rotary;

  // llama.cpp knows these two by name, with every further parameter at its default.
  const Json scaling = config.value("rope_scaling", Json());
  const char* original_key = "original_max_position_embeddings";
  const auto context = static_cast<double>(spec.context);
  const double original = number(scaling, original_key, context);
  rotary.original_context = std::llround(original);
  rotary.factor = number(scaling, "factor", context / original);
  for (const char* name : {"linear", "yarn"}) {
    const RopeSpec named =
        rope_with({{"rope_type", name}, {"factor", rotary.factor}, {original_key, rotary.original_context}});
    if (!is_the_models(named)) continue;
    rotary.scaling = name;
    rotary.amplitude /= named.amplitude;
    return rotary;
  }
  for (size_t pair = 0; pair < unscaled.frequencies.size(); ++pair)
    rotary.divisors.push_back(unscaled.frequencies[pair] / spec.ropes.front().frequencies[pair]);
  return rotary;
}

std::string choose_architecture(const ModelSpec& spec, const Rotary& rotary, const Path& config_file) {
  const auto cannot = [&](std::string_view what) {
    refuse("{}: llama.cpp cannot run a {} model with {}; export with --format hf", config_file, spec.family,
           what);
  };
  if (spec.family == "gpt2") {
    if (mlp_of(spec).activation != Activation::kGeluTanh) cannot("any activation_function but gelu_new");
    return spec.family;
  }
  if (mlp_of(spec).activation != Activation::kSilu) cannot("any hidden_act but silu");
  if (spec.family == "llama" || spec.family == "mistral") return "llama";
  if (spec.family == "granite") return spec.family;
  if (spec.family == "qwen2") {
    if (rotary.divisors.empty()) return spec.family;
    note(
        "llama.cpp's qwen2 cannot follow this rope_scaling, so the file names its llama, which computes the "
        "same");
    return "llama";
  }
  if (attention_of(spec).out_bias) cannot("attention_bias");
  if (!rotary.divisors.empty())
    cannot("a rope_scaling other than linear, or yarn with the default beta_fast, beta_slow and truncate");
  return spec.family;
}

// A window hides nothing from a text that is no longer than it.
int64_t exact_context(const ModelSpec& spec, const Path& config_file) {
  int64_t context = spec.context;
  for (const BlockSpec& block : spec.blocks) {
    if (block.attention().window > 0) context = std::min(context, block.attention().window);
  }
  if (context < spec.context) {
    warn(
        "{}: llama.cpp ignores this family's sliding_window, so the file gives a context of {} tokens, not "
        "{}",
        config_file, context, spec.context);
  }
  return context;
}

void add_settings(const ModelSpec& spec, const Rotary& rotary, int64_t context, Architecture& out) {
  const auto count = [&](const char* key, int64_t value) { out.settings.add_count(out.name + key, value); };
  const auto real = [&](const char* key, double value) { out.settings.add_real(out.name + key, value); };
  count(".block_count", std::ssize(spec.blocks));
  count(".context_length", context);
  count(".embedding_length", spec.hidden_size);
  count(".feed_forward_length", mlp_of(spec).size);
  count(".attention.head_count", attention_of(spec).heads);
  count(".attention.head_count_kv", attention_of(spec).kv_heads);
  count(".attention.key_length", attention_of(spec).head_dim);
  count(".attention.value_length", attention_of(spec).head_dim);
  real(spec.final_norm.kind == NormKind::kRms ? ".attention.layer_norm_rms_epsilon"
                                              : ".attention.layer_norm_epsilon",
       spec.final_norm.eps);
  if (out.name == "granite") {
    real(".attention.scale", attention_of(spec).scale);
    real(".embedding_scale", spec.embedding_scale);
    real(".residual_scale", spec.blocks.front().mixer.scale);
    real(".logit_scale", 1 / spec.logit_scale);
  }
  if (spec.ropes.empty()) return;
  count(".rope.dimension_count", attention_of(spec).head_dim);
  real(".rope.freq_base", rotary.theta);
  if (!rotary.scaling.empty()) {
    out.settings.add_text(out.name + ".rope.scaling.type", rotary.scaling);
    real(".rope.scaling.factor", rotary.factor);
  }
  if (rotary.scaling == "yarn") count(".rope.scaling.original_context_length", rotary.original_context);
  if (rotary.amplitude != 1) real(".rope.scaling.attn_factor", rotary.amplitude);
}

// "query" of "blocks.3.query.weight".
std::string module_of(const std::string& name) { return stem_of(name).substr(stem_of(name).rfind('.') + 1); }

std::string tensor_name(const std::string& name, int64_t layer) {
  static const std::map<std::string, std::string> kNames = {{"embedding", "token_embd"},
                                                            {"positions", "position_embd"},
                                                            {"attention_norm", "attn_norm"},
                                                            {"qkv", "attn_qkv"},
                                                            {"query", "attn_q"},
                                                            {"key", "attn_k"},
                                                            {"value", "attn_v"},
                                                            {"query_norm", "attn_q_norm"},
                                                            {"key_norm", "attn_k_norm"},
                                                            {"out", "attn_output"},
                                                            {"mlp_norm", "ffn_norm"},
                                                            {"gate", "ffn_gate"},
                                                            {"up", "ffn_up"},
                                                            {"down", "ffn_down"},
                                                            {"final_norm", "output_norm"},
                                                            {"head", "output"}};
  return (name.starts_with("blocks.") ? fmt::format("blk.{}.", layer - 1) : "") + kNames.at(module_of(name)) +
         name.substr(name.rfind('.'));
}

Rows rows_of(const ModelSpec& spec, const std::string& architecture, const Part& part, int64_t layer,
             int64_t tokens) {
  Rows rows{part, part.row_sharding == Sharding::kVocabulary ? tokens : part.rows};
  const std::string module = module_of(part.name);
  // These two rotate neighbouring rows, where transformers pairs a head's two halves.
  if ((architecture == "llama" || architecture == "granite") && (module == "query" || module == "key"))
    rows.paired_head = attention_of(spec).head_dim;
  // This one always divides the scores by the root of the head's size, so the queries carry any other factor.
  if (architecture == "gpt2" && module == "query") {
    rows.scale = static_cast<float>(spec.blocks[layer - 1].attention().scale *
                                    std::sqrt(static_cast<double>(attention_of(spec).head_dim)));
  }
  return rows;
}

void add_tensors(const ModelSpec& spec, int64_t tokens, TensorType matrices, Architecture& out) {
  int64_t unblocked = 0;
  for (const Parameter& parameter : parameter_table(spec)) {
    // llama.cpp adds the positions to F32 numbers without converting them.
    TensorType type =
        parameter.is_matrix && module_of(parameter.name) != "positions" ? matrices : TensorType::kF32;
    const bool is_unblocked = type == TensorType::kQ8 && parameter.columns() % kQ8Block != 0;
    if (is_unblocked) type = TensorType::kF16;
    const bool is_fused = out.name == "gpt2" && parameter.parts.size() > 1;
    for (const Part& part : parameter.parts) {
      if (!is_fused || &part == parameter.parts.data()) {
        Tensor& begun = out.tensors.emplace_back();
        begun.name = tensor_name(is_fused ? parameter.name : part.name, parameter.layer);
        begun.type = type;
        if (parameter.is_matrix) begun.shape.push_back(part.columns);
        begun.shape.push_back(0);
        if (is_unblocked) ++unblocked;
      }
      Tensor& tensor = out.tensors.back();
      tensor.rows.push_back(rows_of(spec, out.name, part, parameter.layer, tokens));
      tensor.shape.back() += tensor.rows.back().count;
    }
  }
  if (unblocked > 0)
    warn("{} matrices are stored as f16, since q8_0 needs rows that are a multiple of {}", unblocked,
         kQ8Block);
}

}  // namespace

Architecture describe_architecture(const ModelSpec& spec, const Path& config_file, int64_t tokens,
                                   TensorType matrices) {
  if (!std::set<std::string>{"gpt2", "granite", "llama", "mistral", "qwen2", "qwen3"}.contains(spec.family))
    refuse("{}: model_type = \"{}\" has no GGUF form yet; export with --format hf", config_file, spec.family);
  const Rotary rotary = spec.ropes.empty() ? Rotary() : describe_rotary(spec, config_file);
  Architecture out;
  out.name = choose_architecture(spec, rotary, config_file);
  add_settings(spec, rotary, exact_context(spec, config_file), out);
  if (!rotary.divisors.empty())
    out.tensors.push_back(
        {"rope_freqs.weight", {attention_of(spec).head_dim / 2}, TensorType::kF32, {}, rotary.divisors});
  add_tensors(spec, tokens, matrices, out);
  return out;
}

}  // namespace keel::gguf
