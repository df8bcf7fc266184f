// Keeps what is corrupt out of the weights and the checkpoints.
#pragma once

#include "supervise/record/journal.h"
#include "supervise/training_plan.h"

namespace keel {

// The ranks whose checksum differs from that of most of their data group; all of a group that has no
// majority.
std::vector<int64_t> outvoted_ranks(const Layout& parallel, const MeshGroup& replicas,
                                    const std::vector<uint64_t>& checksums);

class StepGuard {
 public:
  // `rollback_step` outlives the attempt.
  StepGuard(const TrainingPlan& plan, WorkerClient& workers, Journal& journal,
            std::optional<int64_t>& rollback_step)
      : plan_(plan), workers_(workers), journal_(journal), rollback_step_(rollback_step) {}

  // Makes one result of each rank's. They must agree on whether the step is within its limits.
  StepResult merge(std::vector<StepResult> results);
  // Examines the step that the ranks have held back, and returns the result to record. The step is applied
  // after all, skipped if it is not finite, or thrown as a RankFailure.
  StepResult resolve(StepResult held, bool traced);
  // Blames a device that has missed the known answer, a rank whose share has changed by itself, or a replica
  // that differs.
  void require_sound(const std::vector<CheckResult>& results);

 private:
  StepLimits limits() const;
  StepResult take_step(const StepRequest& request);
  // If a product of the step has missed its check, has the ranks take it again, now with all of that rank's
  // products checked. The result counts that product as corrected.
  StepResult redo_missed(StepResult held, const StepRequest& request);
  bool should_skip(int64_t step, const StepResult& first);
  void compare_answers(int64_t step, const StepResult& first, const StepResult& second);

  const TrainingPlan& plan_;
  WorkerClient& workers_;
  Journal& journal_;
  std::optional<int64_t>& rollback_step_;
};

}  // namespace keel
