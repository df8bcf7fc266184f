// Trains with faults injected, then again without, and reports how the run fared.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/json_fwd.h"

namespace keel {

struct Recipe;

// Weights by kind: "kill", "freeze", "slow", "flip", "glitch", "break" and "damage".
using FaultMix = std::map<std::string, double>;

// "kill:3,freeze"; "meta" is the mix of Llama 3's interruptions.
FaultMix parse_fault_mix(const std::string& text);

struct DrillOptions {
  std::string faults = "meta";  // for parse_fault_mix
  double seconds = 900;
  double every_seconds = 60;
  int64_t seed = 1;
  std::optional<std::string> hosts;
  std::optional<std::string> out;  // unset, the recipe's with "-drill" added
  bool skips_comparison = false;
};

// docs/recovery.md has the report's fields.
Json run_drill(const Recipe& recipe, const DrillOptions& options);

}  // namespace keel
