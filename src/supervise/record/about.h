// about.json: what a report shows of a run beside run.json, as of the last time that `keel train` started.
#pragma once

#include "supervise/training_plan.h"

namespace keel {

void write_about(const TrainingPlan& plan);

}  // namespace keel
