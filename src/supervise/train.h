// A whole run, from its recipe to its final model.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace keel {

struct Recipe;
class WorkerClient;

struct TrainOptions {
  std::optional<int64_t> stop_after;  // a step
  bool dry_run = false;
  std::optional<std::string> hosts;  // for read_hosts
  int64_t traced_steps = 0;
  // For drills. It is given the step, and returns false to save and end there.
  std::function<bool(WorkerClient&, int64_t)> before_step;
};

// Starts or continues the run, and returns what it came to, for people.
std::string train(const Recipe& recipe, const TrainOptions& options);

}  // namespace keel
