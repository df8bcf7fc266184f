#include "supervise/drill/drill.h"

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "recipe/recipe.h"
#include "run/checkpoint.h"
#include "run/json_log.h"
#include "run/run_status.h"
#include "supervise/drill/fault_injector.h"
#include "supervise/train.h"

namespace keel {
namespace {

std::vector<Json> read_lines(const Path& file) {
  std::vector<Json> lines;
  read_json_lines(file, [&](const Json& line) { lines.push_back(line); });
  return lines;
}

double median_step_seconds(const RunFolder& run) {
  std::vector<double> seconds;
  for (const Json& line : read_lines(run.metrics())) seconds.push_back(line.at("step_seconds"));
  std::ranges::sort(seconds);
  return seconds.empty() ? 0 : seconds[seconds.size() / 2];
}

// What the run made of a fault, from its events up to the next one.
Json follow(const Injection& fault, const Injection& next, const std::vector<Json>& events,
            double step_seconds) {
  Json outcome = {
      {"kind", fault.kind},
      {"rank", fault.rank},
      {"step", fault.step},
      {"detected", false},
      {"cause", nullptr},
      {"blamed", nullptr},
      {"detection_seconds", nullptr},
      {"lost_seconds",
       std::max(next.time - fault.time - static_cast<double>(next.step - fault.step) * step_seconds, 0.0)}};
  for (const Json& event : events) {
    const double time = event.at("time");
    const Json& kind = event.at("kind");
    if (time < fault.time || time >= next.time) continue;
    const bool is_first = (kind == "failure" || kind == "straggler") && outcome["cause"].is_null();
    if (is_first)
      outcome.update({{"cause", event.at("cause")},
                      {"blamed", event.at("rank")},
                      {"detection_seconds", time - fault.time}});
    if (fault.kind == "damage" ? kind == "damage" : is_first) outcome["detected"] = true;
  }
  return outcome;
}

// A flipped bit may go unseen, and is then reported as such.
bool is_handled(const Json& outcome) {
  const bool may_hide = outcome.at("kind") == "flip" || outcome.at("kind") == "glitch";
  if (!outcome.at("detected")) return may_hide;
  return outcome.at("blamed") == outcome.at("rank") || (may_hide && outcome.at("blamed").is_null());
}

}  // namespace

Json run_drill(const Recipe& recipe, const DrillOptions& options) {
  const Path folder = fs::absolute(options.out.value_or(recipe.out.native() + "-drill"));
  if (fs::exists(folder) && !fs::is_empty(folder))
    refuse("{} is not empty; remove it, or name another folder with --out", folder);
  Recipe drilled = recipe;
  drilled.out = folder / "drilled";
  drilled.train.deterministic = true;
  // It might drain a sound node.
  drilled.recovery.hook.clear();
  // A damaged checkpoint needs one before it.
  drilled.checkpoint.keep = std::max<int64_t>(recipe.checkpoint.keep, 2);
  const RunFolder run(drilled.out);
  FaultInjector injector(run, parse_fault_mix(options.faults), options.every_seconds, options.seed);
  Json report = {{"ok", true}, {"error", nullptr}, {"identical", nullptr}, {"faults", Json::array()}};
  try {
    const auto is_over = [&] { return injector.seconds() >= options.seconds; };
    const PauseHook hook{.is_due = [&] { return is_over() || injector.is_due(); },
                         .act =
                             [&](WorkerClient& workers, int64_t step, double step_seconds) {
                               if (is_over()) return false;
                               injector.inject_if_due(workers, step, step_seconds);
                               return true;
                             }};
    train(drilled, {.hosts = options.hosts, .pause_hook = hook});
  } catch (const std::exception& error) {
    if (exit_status(error) != kExitFailure || injector.injections().empty()) throw;
    report.update({{"ok", false}, {"error", error.what()}});
  }

  if (injector.injections().empty())
    fail("the run ended before the first fault; lengthen it or --duration, or shorten --every");
  const Json status = current_status(run);
  const int64_t step = status.at("step");
  std::vector<Injection> faults = injector.injections();
  faults.push_back({.step = step + 1, .time = unix_seconds()});
  const std::vector<Json> events = read_lines(run.events());
  const double step_seconds = median_step_seconds(run);
  int64_t undetected = 0;
  for (size_t i = 0; i + 1 < faults.size(); ++i) {
    const Json& outcome =
        report["faults"].emplace_back(follow(faults[i], faults[i + 1], events, step_seconds));
    if (!is_handled(outcome)) report["ok"] = false;
    if (!outcome.at("detected")) ++undetected;
  }
  report.update({{"undetected", undetected}, {"step_seconds", step_seconds}, {"run", run.path().native()}});
  for (const char* key : {"step", "restarts", "wall_seconds", "effective_time", "overhead_seconds"})
    report[key] = status.at(key);
  if (options.skips_comparison || !report["error"].is_null()) return report;
  if (step == 0) {
    warn("no step outlived the faults, so there is nothing to compare; lengthen --duration or --every");
    return report;
  }

  note("drill: the same {} steps again, undisturbed", step);
  drilled.out = folder / "undisturbed";
  train(drilled, {.stop_after = step, .hosts = options.hosts});
  const bool is_identical = Checkpoint(run.checkpoint(step)).checksum() ==
                            Checkpoint(RunFolder(drilled.out).checkpoint(step)).checksum();
  report["identical"] = is_identical;
  if (!is_identical && undetected == 0) report["ok"] = false;
  return report;
}

}  // namespace keel
