// Keeps what is corrupt out of the weights and the checkpoints.
#pragma once

#include "supervise/record/journal.h"
#include "supervise/training_plan.h"

namespace keel {

// The limits for the step after `recent`, which are the last ones that were applied. They depend on nothing
// else, so a run examines the same steps however often it is restarted.
StepRequest limits_after(const std::deque<Journal::Step>& recent);

// The ranks whose checksum differs from that of most of their data group; all of a group that has no
// majority.
std::vector<int64_t> outvoted_ranks(const ParallelRecipe& parallel, const std::vector<uint64_t>& checksums);

class StepGuard {
 public:
  // `doubted_step` outlives the attempt: it is where the run last went back because its weights gave a spike.
  StepGuard(const TrainingPlan& plan, WorkerClient& workers, Journal& journal,
            std::optional<int64_t>& doubted_step)
      : plan_(plan), workers_(workers), journal_(journal), doubted_step_(doubted_step) {}

  // Takes the next step and records it. One that is out of bounds is examined. It is then applied after all,
  // skipped if it is not finite, or thrown as a RankFailure.
  StepResult take_step(bool traced);
  // Gives each device a known answer to find, and compares the replicas.
  void check_ranks();
  bool is_check_due() const;

 private:
  // Whether to skip it.
  bool examine(StepRequest request, const StepResult& first);
  void compare_answers(int64_t step, const StepResult& first, const StepResult& second);
  void run_checks();

  const TrainingPlan& plan_;
  WorkerClient& workers_;
  Journal& journal_;
  std::optional<int64_t>& doubted_step_;
  Stopwatch since_checked_;
};

}  // namespace keel
