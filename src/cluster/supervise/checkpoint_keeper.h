// When a run saves, which checkpoints stay, and which one it goes on from.
#pragma once

#include <functional>
#include <optional>

#include "core/base/units.h"
#include "core/recipe/recipe.h"
#include "core/run/checkpoint.h"
#include "core/run/run_folder.h"

namespace keel {

// The step of the newest checkpoint that verifies, warning of newer ones that do not; 0 if there are none at
// all. Refuses a run whose checkpoints are all damaged, rather than start it over.
int64_t newest_sound_checkpoint(const RunFolder& run, const ModelSpec& spec);

// Young and Daly's interval between saves, which loses the least time to saving and to redoing together.
double best_save_interval_seconds(double save_seconds, double seconds_between_failures);

class CheckpointKeeper {
 public:
  // The run goes on from `step`. Later checkpoints are damaged ones, and are set aside.
  CheckpointKeeper(RunFolder run, const CheckpointRecipe& policy, int64_t step, int64_t checkpoint_bytes);

  int64_t saved_step() const { return saved_step_; }
  bool is_due(int64_t step) const;
  // `write` fills a folder and returns the files' entries. Returns how long it took.
  double save(int64_t step, int64_t tokens, const std::function<Json(const Path&)>& write);

 private:
  RunFolder run_;
  CheckpointRecipe policy_;
  int64_t saved_step_;
  double save_seconds_;  // a guess until the first save
  Stopwatch since_saved_;
};

}  // namespace keel
