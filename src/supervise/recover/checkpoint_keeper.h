// When a run saves, which checkpoints stay, and which one it goes on from.
#pragma once

#include <future>

#include "base/staged_folder.h"
#include "supervise/record/journal.h"
#include "supervise/training_plan.h"

namespace keel {

struct SoundCheckpoint {
  int64_t step = 0;                        // 0 if there is none at all
  std::map<int64_t, std::string> damaged;  // the newer ones, with what is wrong
};

// The newest checkpoint that verifies. Refuses a run whose checkpoints are all damaged, rather than start it
// over.
SoundCheckpoint newest_sound_checkpoint(const RunFolder& run, const ModelSpec& spec, WorkerClient& workers);
void set_damaged_aside(const RunFolder& run, const SoundCheckpoint& found, Journal& journal);

// What saving has cost so far. It outlives an attempt.
struct SaveTimes {
  double cost_seconds = 0;  // taken from training
  double seconds = 0;       // from the start until the checkpoint is whole
  bool are_measured = false;

  // A guess, until the first save.
  static SaveTimes guess(const TrainingPlan& plan);
};

// The time between saves for `every = "auto"`.
double automatic_interval_seconds(const SaveTimes& times, double expected_failure_seconds);

class CheckpointKeeper {
 public:
  // The run goes on from the journal's step.
  CheckpointKeeper(const TrainingPlan& plan, WorkerClient& workers, Journal& journal, SaveTimes& times);
  // Records a checkpoint that became whole while the ranks were failing.
  ~CheckpointKeeper();
  CheckpointKeeper(const CheckpointKeeper&) = delete;
  CheckpointKeeper& operator=(const CheckpointKeeper&) = delete;

  bool has_saved(int64_t step) const { return step == begun_step_; }
  bool is_due(int64_t step) const;
  double expected_interval_seconds(double step_seconds) const;
  // Starts saving the journal's step, once any earlier save has ended. `checking_seconds` went into making
  // sure of it. Unless `may_overlap` and memory allows, it returns only when the checkpoint is whole.
  void save(bool may_overlap, double checking_seconds);
  // Takes a save that is under way further, without waiting.
  void poll();
  void finish();

 private:
  bool is_snapshot(int64_t step) const;
  // Where the recipe gives no count of steps.
  double interval_seconds() const;
  // In a thread of its own. Returns how long the save has taken.
  double commit(const Json& texts);

  const TrainingPlan& plan_;
  WorkerClient& workers_;
  Journal& journal_;
  SaveTimes& times_;
  RunFolder run_;
  int64_t begun_step_;
  Stopwatch since_begun_;
  // Of the save that is under way.
  std::unique_ptr<StagedFolder> folder_;
  int64_t tokens_ = 0;
  std::vector<int64_t> skipped_steps_;
  double stalled_seconds_ = 0;
  double cost_seconds_ = 0;
  std::future<double> committed_;
};

}  // namespace keel
