// The script that runs `keel train` as a job.
#pragma once

#include "cluster/scheduler/scheduler.h"

namespace keel {

// In a job of such a script this variable names the script, and `keel train` may queue it again.
inline constexpr const char* kJobScriptVariable = "KEEL_JOB_SCRIPT";

// Refuses a [job] that cannot hold the layout.
std::string batch_script(const Scheduler& scheduler, const Recipe& recipe);

}  // namespace keel
