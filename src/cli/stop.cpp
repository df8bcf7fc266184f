#include "base/json.h"
#include "cli/commands.h"
#include "scheduler/job_status.h"
#include "supervise/submit/submit.h"

namespace keel {

void add_stop(CommandLine& line) {
  const auto folder = std::make_shared<std::string>();
  const auto json = std::make_shared<bool>();
  line.add("stop", "Have a run save and end; keel train continues it", "keel stop runs/swiss")
      .argument("RUN", *folder, "The run's folder")
      .json(*json)
      .run([=] {
        const RunFolder run = RunFolder::open(*folder);
        const bool was_running = stop_run(run);
        const Json status = status_with_job(run);
        if (*json) return print_json(status);
        fmt::print("The run {} at step {}{}\n", status.at("state").get<std::string>(),
                   status.at("step").dump(), was_running ? "" : "; it was not running");
      });
}

}  // namespace keel
