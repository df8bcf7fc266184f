#include "cluster/scheduler/scheduler.h"

#include <sstream>

#include "core/base/error.h"
#include "core/base/signals.h"
#include "core/base/subprocess.h"

namespace keel {

const Scheduler& scheduler_named(const std::string& name) { return name == lsf().name() ? lsf() : slurm(); }

const Scheduler* enclosing_scheduler() {
  for (const Scheduler* scheduler : {&slurm(), &lsf()}) {
    if (!scheduler->own_job().empty()) return scheduler;
  }
  return nullptr;
}

void stop_if_evicted() {
  const Scheduler* scheduler = enclosing_scheduler();
  if (scheduler != nullptr && scheduler->is_being_evicted()) request_stop(StopCause::kTerminated);
}

std::string first_word_of(const std::vector<std::string>& command) {
  const CommandResult result = run_command(command, kSchedulerSeconds);
  std::string word;
  if (result.ok) std::istringstream(result.output) >> word;
  return word;
}

}  // namespace keel
