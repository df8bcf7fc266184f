// Drives a worker through a run's steps, validations and checkpoints, to its export.
#pragma once

#include "cluster/supervise/checkpoint_keeper.h"
#include "cluster/supervise/journal.h"
#include "cluster/supervise/trace_file.h"
#include "cluster/supervise/training_plan.h"
#include "core/base/console.h"

namespace keel {

class TrainingLoop {
 public:
  // The worker is ready for the step after the journal's.
  TrainingLoop(const TrainingPlan& plan, WorkerClient& worker, Journal& journal, TraceFile trace);

  // Trains up to `last_step` and saves; finishes the run if that is its last. Asked to stop, it saves and
  // throws Stopped.
  void run(int64_t last_step);

 private:
  int64_t step() const { return journal_.status().step; }
  bool should_stop() const;
  void take_step(int64_t last_step);
  void save();
  void validate_if_due();
  void finish();

  const TrainingPlan& plan_;
  WorkerClient& worker_;
  Journal& journal_;
  TraceFile trace_;
  RunFolder run_;
  CheckpointKeeper checkpoints_;
  std::optional<Progress> progress_;
  double step_seconds_ = 0;  // smoothed
};

// Perplexity by source at the first and the last of `validations`, and a blank line; empty if there are not
// two.
std::string validation_summary(const Validations& validations);

}  // namespace keel
