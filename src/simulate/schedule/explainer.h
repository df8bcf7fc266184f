// Why a job is not running, asked after the scheduler has done all it will at one moment.
#pragma once

#include "simulate/schedule/backfill_plans.h"

namespace keel::sim {

// The first obstacle of those in Reason that would stop the job by itself. `blocked` is next in line.
Episode why_waiting(ReplayState& state, const RunningJobs& runs, const BackfillPlans& plans, int32_t job,
                    int32_t blocked, bool with_detail);

}  // namespace keel::sim
