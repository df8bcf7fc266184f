// A whole run, from its recipe to its final model, and how another process stops one.
#pragma once

#include <optional>
#include <string>

#include "core/recipe/recipe.h"
#include "core/run/run_folder.h"

namespace keel {

struct TrainOptions {
  std::optional<int64_t> stop_after;  // a step
  bool dry_run = false;
 std::optional<std::string> hosts;  // for read_hosts
 int64_t traced_steps = 0;
};

// Starts or continues the run, and returns what it came to, for people.
std::string train(const Recipe& recipe, const TrainOptions& options);

// Asks the run's supervisor to save and end, and waits until it has. False if there was none.
bool stop_run(const RunFolder& run);

}  // namespace keel
