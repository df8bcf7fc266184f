#include <fmt/ranges.h>

#include <cmath>

#include "cli/commands.h"
#include "cluster/supervise/job.h"
#include "core/base/console.h"
#include "core/base/json.h"
#include "core/run/results.h"

namespace keel {
namespace {

void print_status(const Json& status) {
  const auto row = [](std::string_view name, const std::string& value) {
    fmt::print("{:<16}{}\n", name, printable(value));
  };
  row("state", status.at("state"));
  if (const std::string reason = status.at("reason"); !reason.empty()) row("reason", reason);
  row("step", fmt::format("{} of {}", format_count(status.at("step")), format_count(status.at("steps"))));
  if (status.at("tokens").is_number()) {
    row("loss", format_figure(status["loss"], 4));
    row("tokens", fmt::format("{}, at {} a second", format_count(status.at("tokens")),
                              format_count(std::llround(status.at("tokens_per_second").get<double>()))));
  }
  row("time",
      fmt::format("{}, {:.0f}% of it in steps that were kept", format_seconds(status.at("wall_seconds")),
                  100 * status.at("effective_time").get<double>()));
  for (const auto& [name, seconds] : status.at("overhead_seconds").items()) {
    if (seconds >= 0.05) row("  " + name, format_seconds(seconds));
  }
  if (const std::string job = status.at("job_id"); !job.empty())
    row("job", fmt::format("{} on {}", job, status.at("scheduler").get<std::string>()));
  row("restarts", format_count(status.at("restarts")));
  const std::vector<int64_t> checkpoints = status.at("checkpoints");
  row("checkpoints", checkpoints.empty() ? "none" : fmt::to_string(fmt::join(checkpoints, ", ")));
  if (const std::vector<int64_t> snapshots = status.at("snapshots"); !snapshots.empty())
    row("snapshots", fmt::to_string(fmt::join(snapshots, ", ")));
  for (const Json& rank : status.at("ranks")) {
    row("rank " + rank.at("rank").dump(),
        fmt::format("process {} on {}", rank.at("pid").dump(), rank.at("host").get<std::string>()));
  }
}

}  // namespace

void add_status(CommandLine& line) {
  const auto run = std::make_shared<std::string>();
  const auto json = std::make_shared<bool>();
  line.add("status", "Show how a run is doing", "keel status runs/swiss")
      .argument("RUN", *run, "The run's folder")
      .json(*json)
      .run([=] { (*json ? print_json : print_status)(status_with_job(RunFolder::open(*run))); });
}

}  // namespace keel
