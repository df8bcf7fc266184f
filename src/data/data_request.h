// All that a run's data depends on in its recipe.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/key_places.h"
#include "base/path.h"

namespace keel {

struct DataRecipe;

// Exactly one of the first three is set.
struct RunLength {
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<int64_t> tokens;
  int64_t global_batch = 0;
};

struct DataRequest {
  std::shared_ptr<const DataRecipe> data;
  RunLength length;
  uint64_t seed = 0;
  std::optional<int64_t> threads;
  std::string model;  // model.from, for messages
  std::vector<std::string> add_tokens;
  Path base;  // the recipe's folder
  KeyPlaces places;
};

}  // namespace keel
