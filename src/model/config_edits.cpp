#include "model/config_edits.h"

#include "base/error.h"
#include "base/json.h"
#include "model/rope.h"

namespace keel {
namespace {

constexpr const char* kSections = "mrope_section";

Json rope_parameters(const Json& text, const RopeKeys& keys, bool is_sliding = false) {
  const std::optional<ConfigReader> found = find_rope_parameters({text, "config.json"}, keys, is_sliding);
  return found ? found->json() : Json::object();
}

// Moves a setting out of the rotary parameters, to the key that it has beside them.
void lift(Json& parameters, const char* key, Json& text, const std::string& outer_key) {
  if (outer_key.empty()) return;
  if (!parameters.value(key, Json()).is_null()) text[outer_key] = parameters[key];
  parameters.erase(key);
}

}  // namespace

Json& text_config(Json& config) {
  return config.value("text_config", Json()).is_object() ? config["text_config"] : config;
}

Json unwrapped_config(const Json& config, const ModelSpec& spec, const Path& file) {
  Json whole = config;
  spell_rope_for_both_versions(whole, spec.rope_keys);
  Json text = text_config(whole);
  for (const char* key : {"bos_token_id", "eos_token_id", "dtype", "torch_dtype"}) {
    if (!config.value(key, Json()).is_null()) text[key] = config[key];
  }
  for (const char* key : {"architectures", "vision_config"}) text.erase(key);
  text["model_type"] = spec.text_family;
  text["tie_word_embeddings"] = spec.tied;
  if (spec.family == "qwen3_vl_moe") text["norm_topk_prob"] = true;
  if (Json scaling = text.value("rope_scaling", Json());
      scaling.contains(kSections) && spec.rope_keys.is_in_version_4) {
    for (const char* key : {kSections, "mrope_interleaved"}) scaling.erase(key);
    text.erase("rope_parameters");
    text["rope_scaling"] = scaling.contains("factor") ? scaling : Json();
  }
  const ModelSpec alone = parse_model_spec(text, file);
  if (alone.blocks != spec.blocks || alone.ropes.at(0).frequencies != spec.ropes.at(0).frequencies)
    refuse("{} leaves out settings that a {} has other defaults for; save it again with save_pretrained()",
           file, spec.text_family);
  return text;
}

void set_vocab_size(Json& config, const ModelSpec& spec, int64_t size) {
  if (config.contains("vocab_size")) config["vocab_size"] = size;
  text_config(config)["vocab_size"] = size;
  if (spec.per_layer_embedding) text_config(config)["vocab_size_per_layer_input"] = size;
}

void set_tied(Json& config, bool tied) {
  config["tie_word_embeddings"] = tied;
  text_config(config)["tie_word_embeddings"] = tied;
}

void spell_rope_for_both_versions(Json& config, const RopeKeys& keys) {
  Json& text = text_config(config);
  const auto take = [&](const char* key) { return text.value(key, Json()); };
  if (!keys.is_in_version_4 || (take("rope_scaling").empty() && take("rope_parameters").empty())) return;
  if (keys.default_sliding_theta) {
    Json sliding = rope_parameters(text, keys, true);
    lift(sliding, "rope_theta", text, keys.sliding_theta);
  }
  Json scaling = rope_parameters(text, keys);
  lift(scaling, "rope_theta", text, keys.theta);
  lift(scaling, kRopeFraction, text, keys.fraction);

  const Json type = scaling.value("rope_type", scaling.value("type", Json("default")));
  if (keys.has_longrope && scaling.contains("long_factor")) {
    // Version 4 takes these three keys, and no others.
    scaling["type"] = "longrope";
    for (const char* key : {"rope_type", kOriginalContext}) scaling.erase(key);
  } else if (type == "llama3" || type == "yarn") {
    if (!take(kOriginalContext).is_null()) scaling[kOriginalContext] = text[kOriginalContext];
    if (!scaling.contains(kOriginalContext) && text.contains("max_position_embeddings"))
      scaling[kOriginalContext] = text["max_position_embeddings"];
  }
  // Here version 5 would overlook the older name of this key.
  if (keys.default_sliding_theta) scaling["rope_type"] = type;
  const bool is_plain = (type == "default" || type.is_null()) && !scaling.contains(kSections);
  text["rope_scaling"] = is_plain ? Json() : scaling;
}

void spell_experts_for_transformers(Json& config, const ModelSpec& spec) {
  Json& text = text_config(config);
  // Version 5 saves this count under a key that version 4 does not read.
  if (spec.text_family == "qwen3_moe") text["num_experts"] = spec.experts()->count;
  if (spec.family == "kimi_k2") config["model_type"] = "deepseek_v3";
  text.erase("auto_map");
  config.erase("auto_map");
}

void set_rope(Json& config, const ModelSpec& spec, Json scaling, std::optional<double> theta) {
  const RopeKeys& keys = spec.rope_keys;
  spell_rope_for_both_versions(config, keys);
  Json& text = text_config(config);
  const Json earlier = rope_parameters(text, keys);
  if (!keys.has_longrope) text.erase(kOriginalContext);
  // DeepSeek and gpt-oss were trained with these, and DeepSeek's attention takes its scale from one of them.
  const auto is_yarn = [](const Json& rope) {
    return rope.is_object() && rope.value("rope_type", rope.value("type", Json())) == "yarn";
  };
  for (const char* key : {"mscale", "mscale_all_dim", "truncate", "beta_fast", "beta_slow"}) {
    if (spec.experts() != nullptr && is_yarn(scaling) && is_yarn(earlier) && earlier.contains(key))
      scaling[key] = earlier[key];
  }
  if (keys.is_in_version_4 && keys.default_parameters.empty() && !keys.default_sliding_theta &&
      !earlier.contains(kSections)) {
    text.erase("rope_parameters");
    text["rope_scaling"] = scaling;
    if (theta) text[keys.theta] = *theta;
    return;
  }

  // For the other families, the older spelling cannot say all.
  if (scaling.is_null()) scaling = {{"rope_type", "default"}};
  scaling["rope_theta"] = theta.value_or(spec.ropes.at(0).theta);
  for (const char* key : {kSections, "mrope_interleaved", kRopeFraction, kRopeGrowth}) {
    if (earlier.contains(key)) scaling[key] = earlier[key];
  }
  if (keys.has_growth) scaling.emplace(kOriginalContext, spec.ropes.at(0).original_context);
  if (keys.default_sliding_theta) {
    Json sliding = rope_parameters(text, keys, true);
    if (sliding.empty()) sliding = {{"rope_type", "default"}};
    // Where they have no key of their own, version 4 gives all layers the same base.
    sliding["rope_theta"] = theta && keys.sliding_theta.empty() ? *theta : spec.ropes.at(1).theta;
    scaling = {{kFullAttention, scaling}, {kSlidingAttention, sliding}};
  }
  text.erase("rope_scaling");
  text["rope_parameters"] = scaling;
  spell_rope_for_both_versions(config, keys);
}

}  // namespace keel
