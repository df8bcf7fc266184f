// What a run asks a scheduler for.
#pragma once

#include "scheduler/scheduler.h"

namespace keel {

struct Recipe;

// With CPUs and memory that are enough for the run, unless [job] asks for them itself. Refuses a [job] that
// contradicts itself or the recipe. A dry run does without a model that cannot be read.
JobRequest settle_request(const Recipe& recipe, const Scheduler& scheduler, bool is_dry_run);

// Refuses a job that this build could not train as asked.
void check_build(const Recipe& recipe, const Scheduler& scheduler);

}  // namespace keel
