// A recipe's [parallel] table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace keel {

struct ParallelRecipe {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t data = 1;
  int64_t zero = 1;
  bool sequence = false;
  std::string schedule = "1f1b";
  int64_t chunks = 1;
  // With `auto`, the planner fills in what the recipe leaves open, for these devices of this cluster.
  bool automatic = false;
  std::optional<int64_t> devices;
  std::string cluster = "local";
};

}  // namespace keel
