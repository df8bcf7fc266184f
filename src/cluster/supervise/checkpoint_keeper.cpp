#include "cluster/supervise/checkpoint_keeper.h"

#include <cmath>
#include <ranges>

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/staged_folder.h"

namespace keel {
namespace {

constexpr double kGuessedBytesPerSecond = 500e6;
constexpr double kAssumedSecondsBetweenFailures = 24 * 3600;
constexpr double kShortestIntervalSeconds = 60;

}  // namespace

int64_t newest_sound_checkpoint(const RunFolder& run, const ModelSpec& spec) {
  const std::vector<int64_t> steps = run.checkpoint_steps();
  for (const int64_t step : steps | std::views::reverse) {
    try {
      const Checkpoint checkpoint(run.checkpoint(step));
      if (checkpoint.step() != step)
        refuse("{} holds step {}; give it its name back", run.checkpoint(step), checkpoint.step());
      for (const char* state : kCheckpointStates) checkpoint.verify(state, spec);
      return step;
    } catch (const InputError& error) {
      if (is_from_newer_release(run.checkpoint(step))) throw;
      warn("the checkpoint of step {} is damaged: {}", step, error.what());
    }
  }
  if (!steps.empty())
    refuse("no checkpoint in {} is sound; restore one, or remove them to start over", run.checkpoints());
  return 0;
}

double best_save_interval_seconds(double save_seconds, double seconds_between_failures) {
  return std::sqrt(2 * save_seconds * seconds_between_failures);
}

CheckpointKeeper::CheckpointKeeper(RunFolder run, const CheckpointRecipe& policy, int64_t step,
                                   int64_t checkpoint_bytes)
    : run_(std::move(run)),
      policy_(policy),
      saved_step_(step),
      save_seconds_(static_cast<double>(checkpoint_bytes) / kGuessedBytesPerSecond) {
  remove_staged_leftovers(run_.checkpoints());
  for (const int64_t later : run_.checkpoint_steps()) {
    if (later <= step) continue;
    const Path aside = run_.checkpoints() / ("damaged-" + run_.checkpoint(later).filename().native());
    remove_folder_atomic(aside);
    fs::rename(run_.checkpoint(later), aside);
    note("moved the damaged checkpoint to {}, which you may remove", aside);
  }
}

bool CheckpointKeeper::is_due(int64_t step) const {
  if (policy_.every_steps) return step % *policy_.every_steps == 0;
  const double automatic = std::max(best_save_interval_seconds(save_seconds_, kAssumedSecondsBetweenFailures),
                                    kShortestIntervalSeconds);
  return since_saved_.seconds() >= policy_.every_seconds.value_or(automatic);
}

double CheckpointKeeper::save(int64_t step, int64_t tokens, const std::function<Json(const Path&)>& write) {
  const Stopwatch saving;
  StagedFolder folder(run_.checkpoint(step));
  write_checkpoint_manifest(folder.path(), step, tokens, write(folder.path()));
  folder.commit();
  saved_step_ = step;

  const std::vector<int64_t> steps = run_.checkpoint_steps();
  for (int64_t i = 0; i < std::ssize(steps) - policy_.keep; ++i)
    remove_folder_atomic(run_.checkpoint(steps[i]));
  since_saved_ = {};
  return save_seconds_ = saving.seconds();
}

}  // namespace keel
