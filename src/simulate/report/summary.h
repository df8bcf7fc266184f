// The figures by which an outcome is judged. docs/simulate.md defines each.
#pragma once

#include "simulate/schedule/simulate.h"

namespace keel::sim {

// Who is compared with whom, and what each is owed. The same for all policies of one study.
struct Teams {
  std::vector<std::string> names;
  std::vector<double> shares;
  std::vector<int32_t> of_job;
};
// A job's team is its group under `policy`, or else its user.
Teams find_teams(const Workload& workload, const Policy& policy);

struct Waits {
  int64_t jobs = 0;
  int64_t starved = 0;
  double mean = 0;
  Time p50 = 0;
  Time p90 = 0;
  Time p99 = 0;
  Time max = 0;
};

struct SizeSummary {
  int64_t fewest_devices = 0;
  int64_t most_devices = 0;
  Waits waits;
};

// Of a team's jobs, or of those that ask for one type of GPU.
struct GroupSummary {
  std::string name;
  Waits waits;
  double device_hours = 0;
  double received = 0;  // by a team, of the device time that was contested
  double owed = 0;
};

struct Summary {
  Waits waits;
  Omissions skipped;
  int64_t skipped_records = 0;
  int64_t unfinished = 0;
  // Not run to their end: refused, unfinished, or cut short by a limit that is not their own.
  int64_t dropped = 0;
  int64_t too_large = 0;  // those of them that more devices would let in
  int64_t held_back = 0;  // over a limit or never started, which more devices may or may not cure
  Time span = 0;
  double utilization = 0;  // the share of the device time that went into work that was kept
  double allocation = 0;   // and the share that jobs held
  std::optional<double> utilization_while_waiting;  // in the time during which any job waited
  double mean_bounded_slowdown = 0;
  double max_bounded_slowdown = 0;
  double useful_hours = 0;
  Losses<double> lost_hours;
  double fragmented_hours = 0;
  double down_hours = 0;
  double spare_hours = 0;
  double share_error = 0;
  int64_t node_failures = 0;
  int64_t interruptions = 0;
  int64_t recoveries = 0;
  int64_t preemptions = 0;
  int64_t split_across_racks = 0;
  std::string longest_waiter;
  std::vector<SizeSummary> sizes;
  std::vector<GroupSummary> teams;
  std::vector<GroupSummary> types;  // none unless a job names one
  std::vector<GuaranteeResult> guarantees;
  int64_t guarantees_missed = 0;
  // Mean devices in each of some hundred equal intervals of the span.
  std::vector<double> busy;
  std::vector<double> waiting;

  // Less the share that was lost. On a cluster with room to spare, waste hardly lengthens the span, so
  // utilization alone would not count against it.
  double net_utilization() const { return utilization - (allocation - utilization); }
};

Summary summarize(const Workload& workload, const Site& site, const Outcome& outcome, const Teams& teams,
                  Time starved_seconds);
double bounded_slowdown(const JobResult& result, const TraceJob& job);

// For summarize: fills in what depends on the course of time, from `first` on over summary.span.
void add_shares_and_time_series(const Workload& workload, const Outcome& outcome, const Teams& teams,
                                Time first, Summary& summary);

}  // namespace keel::sim
