// What a supervisor puts into a run's folder before the first step and after the last.
#pragma once

#include "supervise/training_plan.h"

namespace keel {

// For a run with no checkpoint: keeps any step of another run that it starts from.
void keep_start(const TrainingPlan& plan);
// Brings the run's folder up to date with the plan.
void set_up_folder(const TrainingPlan& plan, bool starts_over);
// A file for the output of the next attempt.
Path next_log(const RunFolder& run);

// Writes final/, and any adapter/, from the last checkpoint.
void export_final(const TrainingPlan& plan);
// Whether final/ is there as the recipe asks for it, or as near as it can be without the last checkpoint.
bool is_finished(const TrainingPlan& plan);

}  // namespace keel
