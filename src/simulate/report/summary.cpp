#include "simulate/report/summary.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/units.h"

namespace keel::sim {
namespace {

// Below this, a run time would make any wait a huge slowdown.
constexpr Time kSlowdownBound = 10;

// Sizes are 1, 2 to 8, 9 to 64, 65 to 512, and so on.
size_t size_class(int32_t devices) { return ceil_div(std::bit_width(static_cast<uint32_t>(devices - 1)), 3); }

Time wanted_seconds(const TraceJob& job) { return job.limit > 0 ? std::min(job.run, job.limit) : job.run; }

Waits describe(std::vector<Time>& waits, Time starved_seconds) {
  Waits result = {.jobs = std::ssize(waits)};
  if (waits.empty()) return result;
  result.starved = std::ranges::count_if(waits, [&](Time wait) { return wait > starved_seconds; });
  result.mean = std::accumulate(waits.begin(), waits.end(), 0.0) / static_cast<double>(waits.size());
  auto from = waits.begin();
  const auto percentile = [&](int64_t percent) {
    const auto at = waits.begin() + ceil_div(result.jobs * percent, 100) - 1;
    std::nth_element(from, at, waits.end());
    return *(from = at);
  };
  result.p50 = percentile(50);
  result.p90 = percentile(90);
  result.p99 = percentile(99);
  result.max = percentile(100);
  return result;
}

// The periods in which any job waited, in order and without overlaps.
std::vector<std::pair<Time, Time>> waiting_periods(const Workload& workload, const Outcome& outcome) {
  std::vector<std::pair<Time, Time>> waits;
  std::vector<Time> since;
  since.reserve(workload.jobs.size());
  for (const TraceJob& job : workload.jobs) since.push_back(job.submit);
  for (const Attempt& attempt : outcome.attempts) {
    if (attempt.start > since[attempt.job]) waits.emplace_back(since[attempt.job], attempt.start);
    since[attempt.job] = attempt.end;
  }
  for (size_t job = 0; job < since.size(); ++job) {
    if (outcome.jobs[job].end > since[job]) waits.emplace_back(since[job], outcome.jobs[job].end);
  }
  std::ranges::sort(waits);
  std::vector<std::pair<Time, Time>> periods;
  for (const auto& wait : waits) {
    if (periods.empty() || wait.first > periods.back().second) periods.push_back(wait);
    periods.back().second = std::max(periods.back().second, wait.second);
  }
  return periods;
}

// The mean devices that did kept work in those periods. A run's kept work is spread evenly over it.
std::optional<double> useful_devices_while_waiting(const Workload& workload, const Outcome& outcome) {
  const std::vector<std::pair<Time, Time>> periods = waiting_periods(workload, outcome);
  if (periods.empty()) return std::nullopt;
  std::vector<Time> sums = {0};
  for (const auto& [from, to] : periods) sums.push_back(sums.back() + to - from);
  const auto waited_until = [&](Time time) {
    const auto next = std::ranges::upper_bound(periods, time, {}, &std::pair<Time, Time>::second);
    return sums[next - periods.begin()] + (next == periods.end() ? 0 : std::max<Time>(0, time - next->first));
  };
  double work = 0;
  for (const Attempt& attempt : outcome.attempts) {
    if (attempt.kept == 0) continue;
    work += static_cast<double>(waited_until(attempt.end) - waited_until(attempt.start)) *
            workload.jobs[attempt.job].devices * static_cast<double>(attempt.kept) /
            static_cast<double>(attempt.end - attempt.start);
  }
  return work / static_cast<double>(sums.back());
}

}  // namespace

double bounded_slowdown(const JobResult& result, const TraceJob& job) {
  // A job that was killed or given up is not the faster for it: the rest of its work is added.
  const Time run = result.fate == Fate::kDone ? result.kept : wanted_seconds(job);
  const Time response = result.end - job.submit + std::max<Time>(run - result.kept, 0);
  return std::max(1.0, static_cast<double>(response) / static_cast<double>(std::max(run, kSlowdownBound)));
}

Summary summarize(const Workload& workload, const Site& site, const Outcome& outcome, const Teams& teams,
                  Time starved_seconds) {
  Summary summary = {.skipped = workload.skipped,
                     .node_failures = outcome.node_failures,
                     .split_across_racks = outcome.split_across_racks,
                     .guarantees = outcome.guarantees};
  summary.fragmented_hours = outcome.fragmented_device_seconds / kHour;
  summary.down_hours = outcome.down_device_seconds / kHour;
  summary.spare_hours = outcome.spare_device_seconds / kHour;
  summary.recoveries = outcome.recoveries;
  for (const std::string& name : teams.names) summary.teams.push_back({name});
  for (int32_t type = 0; type < std::ssize(workload.gpu_types); ++type)
    summary.types.push_back({workload.gpu_types[type]});
  std::vector<Time> waits;
  std::vector<std::vector<Time>> of_type(summary.types.size());
  std::vector<std::vector<Time>> of_size(size_class(site.devices) + 1);
  std::vector<std::vector<Time>> of_team(teams.names.size());
  Time first = kNever;
  Time last = 0;
  Time longest = -1;
  for (size_t number = 0; number < workload.jobs.size(); ++number) {
    const TraceJob& job = workload.jobs[number];
    const JobResult& result = outcome.jobs[number];
    summary.dropped += result.kept < wanted_seconds(job) ? 1 : 0;
    summary.held_back += result.fate == Fate::kOverLimit || result.fate == Fate::kNeverStarted ? 1 : 0;
    if (is_rejected(result.fate)) {
      if (result.fate == Fate::kTooLarge || result.fate == Fate::kLacksGpuType ||
          result.fate == Fate::kNoRoomAllowed)
        ++summary.too_large;
      Omission& omission = summary.skipped[std::string(name_of(result.fate))];
      if (omission.count++ == 0) omission.first = fmt::format("job {}", workload.id(job));
      continue;
    }
    first = std::min(first, job.submit);
    last = std::max(last, result.end);
    for (std::vector<Time>* list :
         {&waits, &of_size[size_class(job.devices)], &of_team[teams.of_job[number]], &of_type[job.gpu_type]})
      list->push_back(result.waited);
    if (result.waited > longest) summary.longest_waiter = workload.id(job);
    longest = std::max(longest, result.waited);
    const double slowdown = bounded_slowdown(result, job);
    summary.mean_bounded_slowdown += slowdown;
    summary.max_bounded_slowdown = std::max(summary.max_bounded_slowdown, slowdown);
    const auto device_hours = [&](Time seconds) {
      return static_cast<double>(seconds) * job.devices / kHour;
    };
    summary.useful_hours += device_hours(result.kept);
    for (const Loss loss : kLosses) summary.lost_hours[loss] += device_hours(result.lost[loss]);
    for (GroupSummary* group : {&summary.teams[teams.of_job[number]], &summary.types[job.gpu_type]})
      group->device_hours += device_hours(result.kept + result.lost.total());
    summary.unfinished += result.fate == Fate::kDone ? 0 : 1;
    summary.interruptions += result.failures;
    summary.preemptions += result.preemptions;
  }
  for (const auto& [reason, omission] : summary.skipped) summary.skipped_records += omission.count;
  for (const GuaranteeResult& one : summary.guarantees) summary.guarantees_missed += one.missed_jobs;
  summary.waits = describe(waits, starved_seconds);
  for (size_t size = 0; size < of_size.size(); ++size) {
    const int64_t most = int64_t{1} << (3 * size);
    if (!of_size[size].empty())
      summary.sizes.push_back(
          {most / 8 + 1, std::min<int64_t>(most, site.devices), describe(of_size[size], starved_seconds)});
  }
  for (size_t team = 0; team < of_team.size(); ++team)
    summary.teams[team].waits = describe(of_team[team], starved_seconds);
  if (of_type.size() == 1) summary.types.clear();
  for (size_t type = 0; type < summary.types.size(); ++type)
    summary.types[type].waits = describe(of_type[type], starved_seconds);
  std::erase_if(summary.types, [](const GroupSummary& type) { return type.waits.jobs == 0; });
  if (last <= first) return summary;
  summary.span = last - first;
  summary.mean_bounded_slowdown /= static_cast<double>(waits.size());
  const double offered_hours = static_cast<double>(summary.span) * site.devices / kHour;
  summary.utilization = summary.useful_hours / offered_hours;
  summary.allocation =
      (summary.useful_hours + summary.lost_hours.total() + summary.spare_hours) / offered_hours;
  if (const auto devices = useful_devices_while_waiting(workload, outcome))
    summary.utilization_while_waiting = *devices / site.devices;
  add_shares_and_time_series(workload, outcome, teams, first, summary);
  return summary;
}

}  // namespace keel::sim
