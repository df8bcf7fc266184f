#include "simulate/study.h"

#include <algorithm>
#include <cmath>

#include "base/encoding.h"
#include "base/error.h"
#include "base/parallel_for.h"
#include "base/units.h"
#include "hardware/cluster.h"
#include "simulate/report/report.h"
#include "simulate/schedule/faults.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

constexpr size_t kMostTrials = 10000;
using Settings = std::vector<std::pair<std::string, std::string>>;

// Every combination of the values.
std::vector<Settings> sweep_settings(const std::vector<std::string>& sweeps) {
  std::vector<Settings> all(1);
  for (const std::string& sweep : sweeps) {
    const size_t equals = sweep.find('=');
    const Words values = split_words(std::string_view(sweep).substr(equals + 1), ",");
    if (equals == std::string::npos || values.empty()) {
      refuse("--sweep {}: is not KEY=VALUE,VALUE,...; write it like --sweep backfill.kind=easy,conservative",
             quote(sweep));
    }
    if (all.size() * values.size() > kMostTrials)
      refuse("--sweep: more than {} combinations; give fewer values", format_count(kMostTrials));
    std::vector<Settings> longer;
    for (const Settings& settings : all) {
      for (const std::string_view value : values)
        longer.emplace_back(settings).emplace_back(sweep.substr(0, equals), trimmed(value));
    }
    all = std::move(longer);
  }
  return all;
}

std::vector<PolicyRun> make_trials(const StudyOptions& options) {
  std::vector<PolicyRun> trials;
  std::map<std::string, int> uses;
  for (const std::string& name :
       options.policies.empty() ? std::vector<std::string>{"easy"} : options.policies) {
    const PolicyText text = load_policy(name);
    const bool is_recorded = name == "recorded";
    if (is_recorded && options.load != 1)
      refuse("--policy recorded shows waits at the trace's own load; leave out either it or --load");
    for (const Settings& settings : is_recorded ? std::vector<Settings>(1) : sweep_settings(options.sweeps)) {
      std::vector<std::string> overrides = options.overrides;
      for (const auto& [key, value] : settings) overrides.push_back(key + '=' + value);
      PolicyRun trial = {
          .policy = parse_policy(text, overrides), .settings = settings, .remarks = text.remarks};
      trial.label = trial.policy.name;
      for (const auto& [key, value] : settings) trial.label += fmt::format(" {}={}", key, value);
      if (const int count = ++uses[trial.label]; count > 1) trial.label += fmt::format(" ({})", count);
      trials.push_back(std::move(trial));
    }
  }
  return trials;
}

std::string choose_failures(const StudyOptions& options, Site& site) {
  const std::string source =
      options.failures.value_or(options.cluster || options.mtbf_hours ? "rate" : "none");
  if (options.mtbf_hours) site.model.device_mtbf_hours = *options.mtbf_hours;
  site.fails = source != "none" && (source != "rate" || site.model.device_mtbf_hours > 0);
  if (!site.fails) return "nothing fails (see --failures)";
  if (source == "rate") {
    const double seconds = site.model.mtbf_seconds(site.devices);
    if (seconds < 1)
      refuse("with {} hours between a device's failures, the cluster would have several a second; raise it",
             site.model.device_mtbf_hours);
    return fmt::format("one failure every {}, repaired in {} (see --failures)", format_seconds(seconds),
                       format_seconds(site.model.repair_hours * kHour));
  }
  std::error_code ignored;
  if (!fs::exists(source, ignored) || fs::is_directory(source, ignored))
    refuse(
        "--failures \"{}\" is no file; use rate, none, or a trace of faults such as InfiniteHBD's "
        "fault_trace.json",
        source);
  const auto trace = std::make_shared<const FaultTrace>(read_fault_trace(source, options.fault_nodes));
  site.faults = trace;
  const auto outages = static_cast<double>(trace->outages.size());
  // Checkpoint intervals follow the rate that the trace shows.
  const double device_hours =
      static_cast<double>(trace->nodes * trace->span) / kHour * site.devices_per_traced_node();
  if (!options.mtbf_hours) site.model.device_mtbf_hours = device_hours / outages;
  return fmt::format(
      "failures replay {} outages in {} days, taken to be those of {} nodes (see --fault-nodes)",
      format_count(std::ssize(trace->outages)), trace->span / kDay, format_count(trace->nodes));
}

// Without --devices or --cluster, the size is `stated_devices`. Says what it is in `remarks`.
Site make_site(const StudyOptions& options, int64_t stated_devices, std::vector<std::string>& remarks) {
  const Cluster cluster = options.cluster ? load_cluster(*options.cluster) : Cluster();
  const int64_t width = options.devices_per_node.value_or(cluster.devices_per_node);
  const int64_t devices =
      options.devices.value_or(cluster.nodes > 0 ? cluster.nodes * width : stated_devices);
  if (devices == 0)
    refuse("the cluster's size is not known; add --devices N, or a --cluster file with `nodes`");
  if (devices > kMostDevices)
    refuse("{} devices are more than the {} that can be simulated; use fewer", format_count(devices),
           format_count(kMostDevices));
  if (width > 0 && devices % width != 0) {
    refuse("{} devices do not fill nodes of {}; use --devices {}", devices, width, round_up(devices, width));
  }
  Site site = {static_cast<int32_t>(devices), static_cast<int32_t>(width),
               static_cast<int32_t>(cluster.nodes_per_rack), cluster.failures};
  site.seed = options.seed;
  std::string layout = width == 0 ? "in one pool, without nodes (see --devices-per-node)"
                                  : fmt::format("in nodes of {}", width);
  if (site.nodes_per_rack > 0) layout += fmt::format(", {} nodes a rack", site.nodes_per_rack);
  remarks.push_back(fmt::format("{} devices {}", format_count(devices), layout));
  remarks.push_back(choose_failures(options, site));
  return site;
}

void load_workload(const StudyOptions& options, Study& study) {
  if (options.generate.has_value() != options.traces.empty())
    refuse("give either a trace or --generate JOBS");
  Workload& workload = study.workload;
  if (!options.generate)
    workload = read_traces({options.traces.begin(), options.traces.end()}, options.reading);
  study.remarks = workload.remarks;
  study.site = make_site(options, workload.stated_devices, study.remarks);
  if (options.generate)
    workload = generate_workload(*options.generate, study.site.devices, options.pretraining, options.seed);
  if (options.load != 1) scale_load(workload, options.load);
  double work = 0;
  for (const TraceJob& job : workload.jobs)
    work += job.devices > study.site.devices ? 0 : static_cast<double>(job.run) * job.devices;
  const auto span = static_cast<double>(workload.jobs.back().submit - workload.jobs.front().submit);
  if (span == 0) return;
  study.remarks.push_back(fmt::format(
      "{} jobs arrive over {} and ask for {:.0f}% of the cluster in that time (see --load)",
      format_count(std::ssize(workload.jobs)), format_seconds(span), 100 * work / span / study.site.devices));
}

std::vector<int32_t> find_jobs(const Workload& workload, const std::vector<std::string>& ids) {
  std::vector<int32_t> jobs;
  for (const std::string& id : ids) {
    const size_t before = jobs.size();
    for (int32_t job = 0; job < std::ssize(workload.jobs); ++job) {
      if (workload.id(workload.jobs[job]) == id) jobs.push_back(job);
    }
    if (jobs.size() > before) continue;
    refuse("--why {}: no such job was read; ids are like {}, and --jobs FILE lists them", quote(id),
           quote(workload.id(workload.jobs.back())));
  }
  return jobs;
}

// Refusing or killing a job shortens the others' waits, so only the trials that drop the fewest take part.
void mark_frontier(std::vector<PolicyRun>& trials) {
  std::vector<PolicyRun*> rivals;
  int64_t fewest = kMostJobs;
  for (PolicyRun& trial : trials) {
    if (trial.policy.is_recorded || trial.summary.waits.jobs == 0) continue;
    rivals.push_back(&trial);
    fewest = std::min(fewest, trial.summary.dropped);
  }
  std::erase_if(rivals, [&](const PolicyRun* trial) { return trial->summary.dropped > fewest; });
  for (PolicyRun* trial : rivals) {
    trial->is_on_frontier = std::ranges::none_of(rivals, [&](const PolicyRun* other) {
      // Sums in another order differ in their last bits.
      const int64_t gain =
          std::llround((other->summary.net_utilization() - trial->summary.net_utilization()) * 1e9);
      const Time saving = trial->summary.waits.max - other->summary.waits.max;
      // The worst wait is one job's, so a little more of it is no reason to waste.
      return gain > 0 ? 20 * saving >= -trial->summary.waits.max : gain == 0 && saving > 0;
    });
  }
}

}  // namespace

Study run_study(const StudyOptions& options) {
  Study study;
  study.is_sweep = !options.sweeps.empty();
  study.trials = make_trials(options);
  const double starved = parse_seconds(options.starved).value_or(-1);
  if (starved < 0 || starved > kLongestRun)
    refuse("--starved {} is no time; write it like 12h or 3d", quote(options.starved));
  study.starved = options.starved;
  load_workload(options, study);
  const Workload& workload = study.workload;
  const auto is_recorded = [](const PolicyRun& trial) { return trial.policy.is_recorded; };
  if (std::ranges::any_of(study.trials, is_recorded) &&
      std::ranges::max(workload.jobs, {}, &TraceJob::recorded_wait).recorded_wait < 0) {
    refuse(
        "--policy recorded: the workload has no start times; leave it out, or name their column with "
        "--column start=HEADER");
  }
  const Questions questions = {.stories = find_jobs(workload, options.why),
                               .first_reasons = options.lists_jobs};
  const auto with_shares = std::ranges::find_if(study.trials, [](const PolicyRun& trial) {
    return !trial.policy.groups.empty() || !trial.policy.users.empty();
  });
  const Teams teams =
      find_teams(workload, with_shares == study.trials.end() ? Policy() : with_shares->policy);

  parallel_for(study.trials.size(), options.threads, "simulating", [&](size_t number) {
    PolicyRun& trial = study.trials[number];
    Outcome outcome = simulate(workload, study.site, trial.policy, questions);
    trial.summary = summarize(workload, study.site, outcome, teams, std::llround(starved));
    trial.remarks.insert(trial.remarks.end(), outcome.remarks.begin(), outcome.remarks.end());
    for (const int32_t job : questions.stories)
      trial.stories.push_back({job, outcome.jobs[job], outcome.stories[job]});
    if (options.lists_jobs) trial.job_rows = job_rows(workload, outcome, trial.label);
  });
  if (std::ranges::all_of(study.trials,
                          [](const PolicyRun& trial) { return trial.summary.waits.jobs == 0; })) {
    std::string reasons;
    for (const auto& [reason, omission] : study.trials[0].summary.skipped)
      reasons += fmt::format("\n  {}: {}", reason, format_count(omission.count));
    refuse("no job is left to simulate; give the cluster more devices, or loosen the policy. Left out were{}",
           reasons);
  }
  mark_frontier(study.trials);
  return study;
}

}  // namespace keel::sim
