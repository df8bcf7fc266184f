// Fits a planned run to the machines that its ranks are on.
#pragma once

#include "cluster/supervise/training_plan.h"

namespace keel {

// Settles the micro-batch and the way of saving, and fills in each rank's memory. `ranks` and `devices` say
// where each is; without them memory is not checked.
void fit_memory(TrainingPlan& plan, const std::vector<RankFacts>& ranks,
                const std::vector<DeviceFacts>& devices);
// Refuses too little disk, if the run `is_here`.
void fit_disk(TrainingPlan& plan, bool is_here = true);

}  // namespace keel
