#include "base/error.h"
#include "base/json.h"
#include "cli/commands.h"
#include "report/status_view.h"
#include "scheduler/job_status.h"

namespace keel {
namespace {

struct StatusOptions {
  std::string run;
  bool watches = false;
  std::optional<double> every_seconds;
  bool json = false;
};

void show_status(const StatusOptions& options) {
  if (options.every_seconds && !options.watches)
    refuse("--every is the pace of --watch; add that, or leave it out");
  const RunFolder run = RunFolder::open(options.run);
  if (options.watches) return watch_status(run, options.every_seconds.value_or(2), options.json);
  const Json status = status_with_job(run);
  fmt::print("{}", options.json ? json_line(status) + "\n" : status_table(status));
}

}  // namespace

void add_status(CommandLine& line) {
  const auto options = std::make_shared<StatusOptions>();
  line.add("status", "Show how a run is doing", "keel status runs/swiss --watch")
      .argument("RUN", options->run, "The run's folder")
      .flag("--watch", options->watches, "Keep showing it until the run ends")
      .argument("--every", options->every_seconds, "Seconds between looks, with --watch (default: 2)")
      .range(0.05, 86400)
      .json(options->json)
      .run([=] { show_status(*options); });
}

}  // namespace keel
