// A run's status, checked against the scheduler that holds its job.
#pragma once

#include "run/run_status.h"
#include "scheduler/scheduler.h"

namespace keel {

JobHandle job_of(const RunStatus& status);
// True also if the scheduler cannot be asked.
bool has_live_job(const RunStatus& status);
// current_status, with a queued run's job looked up.
Json status_with_job(const RunFolder& run);

}  // namespace keel
