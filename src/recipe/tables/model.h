// A recipe's [model] and [lora] tables.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keel {

// [model.rope_scaling], by the names of config.json.
struct RopeRecipe {
  std::string type;  // "linear", "yarn", "llama3"; or "default", which only changes theta
  std::optional<double> factor, theta, low_freq_factor, high_freq_factor;
  std::optional<int64_t> context, original_context;
};

struct ModelRecipe {
  std::string from;           // as written: a folder relative to the recipe, a hub name or RUN@STEP
  std::string revision;       // a hub branch, tag or commit; empty for the default branch
  bool random_init = false;   // init = "random"; the default is "pretrained"
  bool weights_only = false;  // init = "weights": RUN@STEP gives its weights, and is not branched from
  std::vector<std::string> add_tokens;
  std::string config;  // with random weights, a config.json of another shape, relative to the recipe
  std::optional<RopeRecipe> rope_scaling;
};

// What is unset comes from the adapter that the run starts from, or is a default.
struct LoraRecipe {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<bool> rank_stabilized;
  std::vector<std::string> targets;          // endings of Hugging Face's names of modules, or "all-linear"
  std::vector<std::string> modules_to_save;  // the same, of modules that train in full
  std::optional<double> dropout;
};

}  // namespace keel
