#include "model/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json.h"

namespace keel {
namespace {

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
  const bool is_ratio = scaling.is_nonzero("mscale") && scaling.is_nonzero("mscale_all_dim");
  rope.amplitude =
      scaling.number("attention_factor", is_ratio ? sharpening(scaling.number("mscale")) /
                                                        sharpening(scaling.number("mscale_all_dim"))
                                                  : sharpening(1));
}

// How many of a head's first numbers are rotated.
int64_t rotated_size(const ConfigReader& config, const std::optional<ConfigReader>& scaling, int64_t head_dim,
                     const RopeKeys& keys) {
  if (keys.fraction.empty()) {
    config.require_neutral(kRopeFraction, "1", "rotating only part of each head");
    if (scaling) scaling->require_neutral(kRopeFraction, "1", "rotating only part of each head");
    return head_dim;
  }
  const bool is_nested = scaling && scaling->is_set(kRopeFraction);
  const ConfigReader& holder = is_nested ? *scaling : config;
  const std::string key = is_nested ? kRopeFraction : keys.fraction;
  const double fraction = holder.number(key, keys.default_fraction);
  if (keys.fraction != kRopeFraction && config.number(kRopeFraction, fraction) != fraction)
    config.refuse_value(kRopeFraction,
                        fmt::format("contradicts the {} of {}; make them equal", fraction, key));
  // An odd size is rounded up, as in transformers.
  const auto size = static_cast<int64_t>(static_cast<double>(head_dim) * std::min(fraction, 2.0));
  if (size == 0 || size + size % 2 > head_dim)
    holder.refuse_value(
        key, fmt::format("must leave at least one pair of a head's {} numbers, and at most all", head_dim));
  return size;
}

// LongRoPE (arXiv 2402.13753) has a factor for each pair, in one list for short texts and one for long ones.
void scale_longrope(const ConfigReader& scaling, double context, RopeSpec& rope) {
  const auto slowed = [&](const char* key) {
    const std::vector<double> factors = scaling.numbers(key);
    if (factors.size() != rope.frequencies.size() || std::ranges::min(factors) <= 0)
      scaling.refuse_value(key, fmt::format("must list {} numbers above 0", rope.frequencies.size()));
    std::vector<float> frequencies = rope.frequencies;
    for (size_t i = 0; i < factors.size(); ++i) frequencies[i] /= static_cast<float>(factors[i]);
    return frequencies;
  };
  rope.long_frequencies = slowed("long_factor");
  rope.frequencies = slowed("short_factor");
  const auto original = static_cast<double>(rope.original_context);
  const double factor = std::max(scaling.number("factor", context / original), 1.0);
  rope.amplitude = scaling.number("attention_factor", std::sqrt(1 + std::log(factor) / std::log(original)));
}

// All pairs keep the frequencies of a whole head, and the slowest ones stand still.
void scale_proportional(const ConfigReader& scaling, RopeSpec& rope) {
  const double turning =
      std::floor(scaling.number(kRopeFraction, 1) * static_cast<double>(rope.frequencies.size()));
  const auto factor = static_cast<float>(scaling.number("factor", 1));
  for (size_t i = 0; i < rope.frequencies.size(); ++i)
    rope.frequencies[i] = static_cast<double>(i) < turning ? rope.frequencies[i] / factor : 0;
}

double read_theta(const ConfigReader& config, const std::optional<ConfigReader>& scaling,
                  const RopeKeys& keys, bool is_sliding) {
  const std::string& key = is_sliding ? keys.sliding_theta : keys.theta;
  double theta = config.number(key, is_sliding ? keys.default_sliding_theta : keys.default_theta);
  if (scaling) theta = scaling->number("rope_theta", theta);
  if (const auto newer = config.object("rope_parameters");
      newer && newer->number("rope_theta", theta) != theta) {
    newer->refuse_value(
        "rope_theta",
        "is ignored by transformers, as rope_scaling is set too; move that into rope_parameters");
  }
  if (theta <= 1) config.refuse_value(keys.theta, "must be above 1");
  return theta;
}

}  // namespace

std::optional<ConfigReader> find_rope_parameters(const ConfigReader& config, const RopeKeys& keys,
                                                 bool is_sliding) {
  std::optional<ConfigReader> older = config.object("rope_scaling");
  const Json defaults = keys.default_parameters.empty() ? Json() : Json::parse(keys.default_parameters);
  std::optional<ConfigReader> newer =
      config.with_defaults({{"rope_parameters", defaults}}).object("rope_parameters");
  if (!keys.default_sliding_theta) return older ? older : newer;
  if (newer && (newer->is_set("rope_type") || newer->is_set("rope_theta"))) {
    config.refuse_value(
        "rope_parameters",
        "must give its settings in one object for full_attention and one for sliding_attention");
  }
  if (newer) newer = newer->object(is_sliding ? kSlidingAttention : kFullAttention);
  if (is_sliding || !older) return newer;
  return newer ? newer->with(older->json()) : older;
}

RopeSpec read_rope(const ConfigReader& config, int64_t head_dim, int64_t context, const RopeKeys& keys,
                   bool is_sliding) {
  const std::optional<ConfigReader> scaling = find_rope_parameters(config, keys, is_sliding);
  const std::string type_key = scaling && scaling->is_set("rope_type") ? "rope_type" : "type";
  const std::string type = scaling ? scaling->text(type_key, "default") : "default";
  RopeSpec rope{.theta = read_theta(config, scaling, keys, is_sliding)};
  const int64_t rotated = type == "proportional" ? head_dim : rotated_size(config, scaling, head_dim, keys);
  config.require_neutral("rope_interleaved", "false", "rotating neighbouring pairs");

  // In single precision, as the models were trained: a far position magnifies the last bit.
  for (int64_t i = 0; i < rotated; i += 2) {
    rope.frequencies.push_back(
        1.0F / std::pow(static_cast<float>(rope.theta), static_cast<float>(i) / static_cast<float>(rotated)));
  }
  if (!scaling) return rope;

  for (const char* key : {kFullAttention, kSlidingAttention})
    scaling->require_neutral(key, "null", "rotary settings that differ between layers");
  if (!keys.has_growth) scaling->require_neutral(kRopeGrowth, "null", "queries that grow with the position");
  rope.original_context = config.size(kOriginalContext, scaling->size(kOriginalContext, context));
  const auto original_context = static_cast<double>(rope.original_context);
  if (type == "longrope" || (keys.has_longrope && (type == "su" || type == "yarn"))) {
    scale_longrope(*scaling, static_cast<double>(context), rope);
  } else if (type == "linear") {
    const double factor = scaling->number("factor");
    for (float& frequency : rope.frequencies) slow_down(frequency, factor, 0);
  } else if (type == "llama3") {
    scale_llama3(*scaling, original_context, rope);
  } else if (type == "yarn") {
    scale_yarn(*scaling, rope.theta, original_context, static_cast<double>(context), rope);
  } else if (type == "proportional") {
    scale_proportional(*scaling, rope);
  } else if (type != "default" && type != "mrope") {
    // The latter has three axes for pictures, on all of which a text has the same position.
    scaling->refuse_value(
        type_key, "is not supported; Keel has default, linear, llama3, longrope, proportional and yarn");
  }
  return rope;
}

}  // namespace keel
