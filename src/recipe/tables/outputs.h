// A recipe's [eval], [monitor] and [export] tables.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace keel {

struct EvalRecipe {
  int64_t every = 0;  // steps; 0 scores only before the first step and after the last
};

struct MonitorRecipe {
  std::string status_folder;  // where the run tells the site's exporter of itself; relative to the recipe
  bool tensorboard = true;
};

struct ExportRecipe {
  std::optional<std::string> dtype;  // "float32", "float16" or "bfloat16"; unset, the source model's
};

}  // namespace keel
