// A recipe's [parallel] table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "layout/layout.h"

namespace keel {

struct ParallelRecipe : Layout {
  // With `auto`, the planner fills in what the recipe leaves open, for these devices of this cluster.
  bool automatic = false;
  std::optional<int64_t> devices;
  std::string cluster = "local";
};

}  // namespace keel
