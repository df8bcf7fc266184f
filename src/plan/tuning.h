// Tries the planner's best layouts for a few real steps.
#pragma once

#include <optional>

#include "plan/search.h"

namespace keel {

struct Recipe;

struct TuneOptions {
  // By default, the recipe's.
  std::optional<std::string> cluster;
  std::optional<int64_t> devices;
  std::optional<std::string> hosts, out;
  int64_t candidates = 3;
  int64_t steps = 5;
};

struct Trial {
  Candidate predicted;
  std::optional<double> step_seconds;  // the median, without the first step; empty if it failed
  std::string error;
};

struct Tuning {
  std::vector<Trial> trials;  // the winner first
  Path copy;                  // of the recipe, with the winner
};

// Trains in a folder that is removed again, and leaves the recipe and its run alone.
Tuning tune(const Recipe& recipe, const TuneOptions& options);

}  // namespace keel
