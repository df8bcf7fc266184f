#include "model/export/gguf/rotary.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "model/config_edits.h"
#include "model/rope.h"

namespace keel::gguf {
namespace {

// A RoPE with as many pairs as `rope`, and with every further parameter at its default.
RopeSpec named_rope(const RopeSpec& rope, double theta, const std::string& type = "default",
                    double factor = 1) {
  const int64_t original = std::max<int64_t>(rope.original_context, 1);
  const Json config = {
      {"rope_parameters",
       {{"rope_type", type}, {"rope_theta", theta}, {"factor", factor}, {kOriginalContext, original}}}};
  return read_rope(ConfigReader(config, "config.json"), 2 * std::ssize(rope.frequencies), original);
}

bool turn_alike(const RopeSpec& one, const RopeSpec& other) {
  return one.long_frequencies == other.long_frequencies &&
         std::ranges::equal(one.frequencies, other.frequencies,
                            [](float a, float b) { return std::abs(a - b) <= 1e-6F * b; });
}

std::vector<float> divisors_for(const RopeSpec& rope, const std::vector<float>& frequencies) {
  constexpr float kStandsStill = 1e30F;
  std::vector<float> divisors = named_rope(rope, rope.theta).frequencies;
  divisors.resize(frequencies.size());
  for (size_t pair = 0; pair < divisors.size(); ++pair)
    divisors[pair] = frequencies[pair] == 0 ? kStandsStill : divisors[pair] / frequencies[pair];
  return divisors;
}

double scaling_factor(const ModelSpec& spec, const Path& config_file) {
  Json config = read_json_object(config_file);
  const std::optional<ConfigReader> scaling =
      find_rope_parameters({text_config(config), config_file}, spec.rope_keys);
  if (!scaling) return 1;
  return scaling->number(
      "factor", static_cast<double>(spec.context) / static_cast<double>(spec.ropes[0].original_context));
}

}  // namespace

Rotary describe_rotary(const ModelSpec& spec, const Path& config_file) {
  if (spec.ropes.empty()) return {};
  const RopeSpec& rope = spec.ropes[0];
  // llama.cpp's gemma4 always wants a table.
  if (spec.text_family != "gemma4_text") {
    const double factor = scaling_factor(spec, config_file);
    // llama.cpp rotates an even count of numbers. An odd one has the frequencies of a higher theta.
    const auto even = static_cast<double>(2 * rope.frequencies.size());
    for (const double theta : {rope.theta, std::pow(rope.theta, even / (even - 1))}) {
      if (turn_alike(named_rope(rope, theta), rope)) return {.theta = theta, .amplitude = rope.amplitude};
      for (const char* type : {"linear", "yarn"}) {
        const RopeSpec named = named_rope(rope, theta, type, factor);
        if (turn_alike(named, rope)) return {theta, type, factor, rope.amplitude / named.amplitude};
      }
      if (spec.rope_keys.fraction.empty()) break;
    }
  }
  return {.theta = rope.theta,
          .amplitude = rope.amplitude,
          .divisors = divisors_for(rope, rope.frequencies),
          .long_divisors = divisors_for(rope, rope.long_frequencies)};
}

bool is_unscaled(const RopeSpec& rope) {
  return rope.amplitude == 1 && turn_alike(named_rope(rope, rope.theta), rope);
}

}  // namespace keel::gguf
