#include "model/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json.h"

namespace keel {
namespace {

constexpr const char* kFraction = "partial_rotary_factor";
constexpr double kTurn = 2 * std::numbers::pi;

// `kept` is the share of the frequency that is not slowed down by `factor`.
void slow_down(float& frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

// Waves that turned often within the original context stay, those that barely turned are slowed.
void scale_llama3(const ConfigReader& scaling, double original_context, RopeSpec& rope) {
  const double factor = scaling.number("factor");
  const double few_turns = scaling.number("low_freq_factor");
  const double many_turns = scaling.number("high_freq_factor");
  if (many_turns < few_turns) scaling.refuse_value("high_freq_factor", "must not be below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = original_context * frequency / kTurn;
    slow_down(frequency, factor, turns >= many_turns ? 1 : (turns - few_turns) / (many_turns - few_turns));
  }
}

// YaRN (arXiv 2309.00071) does the same with a ramp over the pairs' indices, and sharpens attention.
void scale_yarn(const ConfigReader& scaling, double theta, double original_context, double context,
                RopeSpec& rope) {
  const double factor = scaling.number("factor", context / original_context);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(original_context / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_with(scaling.number("beta_fast", 32));
  double last = pair_with(scaling.number("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    slow_down(rope.frequencies[pair], factor, 1 - (static_cast<double>(pair) - first) / width);
  }

  const auto sharpening = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const bool is_ratio = scaling.is_set("mscale") && scaling.is_set("mscale_all_dim");
  rope.amplitude =
      scaling.number("attention_factor", is_ratio ? sharpening(scaling.number("mscale")) /
                                                        sharpening(scaling.number("mscale_all_dim"))
                                                  : sharpening(1));
}

// How many of a head's first numbers are rotated.
int64_t rotated_size(const ConfigReader& config, const std::optional<ConfigReader>& scaling, int64_t head_dim,
                     const RopeKeys& keys) {
  if (keys.fraction.empty()) {
    config.require_neutral(kFraction, "1", "rotating only part of each head");
    if (scaling) scaling->require_neutral(kFraction, "1", "rotating only part of each head");
    return head_dim;
  }
  const bool is_nested = scaling && scaling->is_set(kFraction);
  const ConfigReader& holder = is_nested ? *scaling : config;
  const std::string key = is_nested ? kFraction : keys.fraction;
  const double fraction = holder.number(key, keys.default_fraction);
  if (config.number(kFraction, fraction) != fraction)
    config.refuse_value(kFraction, fmt::format("contradicts the {} of {}; make them equal", fraction, key));
  // An odd size is rounded up, as in transformers.
  const auto size = static_cast<int64_t>(static_cast<double>(head_dim) * std::min(fraction, 2.0));
  if (size == 0 || size + size % 2 > head_dim)
    holder.refuse_value(
        key, fmt::format("must leave at least one pair of a head's {} numbers, and at most all", head_dim));
  return size;
}

}  // namespace

RopeSpec read_rope(const ConfigReader& config, int64_t head_dim, int64_t context, const RopeKeys& keys) {
  // With both spellings, transformers 5 takes rope_scaling too.
  std::optional<ConfigReader> scaling = config.object("rope_scaling");
  if (!scaling) scaling = config.object("rope_parameters");
  double theta = config.number(keys.theta, keys.default_theta);
  if (scaling) theta = scaling->number("rope_theta", theta);
  if (const auto newer = config.object("rope_parameters");
      newer && newer->number("rope_theta", theta) != theta) {
    newer->refuse_value(
        "rope_theta",
        "is ignored by transformers, as rope_scaling is set too; move that into rope_parameters");
  }
  if (theta <= 1) config.refuse_value(keys.theta, "must be above 1");
  const int64_t rotated = rotated_size(config, scaling, head_dim, keys);
  config.require_neutral("rope_interleaved", "false", "rotating neighbouring pairs");

  // In single precision, as the models were trained: a far position magnifies the last bit.
  RopeSpec rope;
  for (int64_t i = 0; i < rotated; i += 2) {
    rope.frequencies.push_back(
        1.0F / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(rotated)));
  }
  if (!scaling) return rope;

  for (const char* key : {"full_attention", "sliding_attention"}) {
    scaling->require_neutral(key, "null", "rotary settings that differ between layers");
  }
  for (const char* key : {"mrope_section", "llama_4_scaling_beta"}) {
    scaling->require_neutral(key, "null", "another kind of positions");
  }
  const std::string type_key = scaling->is_set("rope_type") ? "rope_type" : "type";
  const std::string type = scaling->text(type_key, "default");
  const std::string original_key = "original_max_position_embeddings";
  const auto original_context =
      static_cast<double>(config.size(original_key, scaling->size(original_key, context)));
  if (type == "linear") {
    const double factor = scaling->number("factor");
    for (float& frequency : rope.frequencies) slow_down(frequency, factor, 0);
  } else if (type == "llama3") {
    scale_llama3(*scaling, original_context, rope);
  } else if (type == "yarn") {
    scale_yarn(*scaling, theta, original_context, static_cast<double>(context), rope);
  } else if (type != "default") {
    scaling->refuse_value(type_key, "is not supported; Keel has default, linear, llama3 and yarn");
  }
  return rope;
}

void spell_rope_for_both_versions(Json& config, const RopeKeys& keys) {
  const auto take = [&](const char* key) { return config.contains(key) ? config[key] : Json(); };
  Json scaling = take("rope_scaling").empty() ? take("rope_parameters") : take("rope_scaling");
  if (scaling.empty()) return;
  if (!scaling.value("rope_theta", Json()).is_null()) config[keys.theta] = scaling["rope_theta"];
  scaling.erase("rope_theta");
  if (!keys.fraction.empty()) {
    if (!scaling.value(kFraction, Json()).is_null()) config[keys.fraction] = scaling[kFraction];
    scaling.erase(kFraction);
  }

  const Json type = scaling.value("rope_type", scaling.value("type", Json("default")));
  if (type == "llama3" || type == "yarn") {
    const char* key = "original_max_position_embeddings";
    if (!take(key).is_null()) scaling[key] = config[key];
    if (!scaling.contains(key) && config.contains("max_position_embeddings")) {
      scaling[key] = config["max_position_embeddings"];
    }
  }
  config["rope_scaling"] = type == "default" || type.is_null() ? Json() : scaling;
}

}  // namespace keel
