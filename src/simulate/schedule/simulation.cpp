// The clock: arrivals, ends and failures, with a pass of the scheduler after each moment that has any.
#include "simulate/schedule/simulation.h"

#include <utility>

#include "base/signals.h"
#include "base/units.h"

namespace keel::sim {
namespace {

int64_t most_in_use(const Workload& workload, const std::vector<Attempt>& attempts) {
  std::vector<std::pair<Time, int32_t>> changes;
  for (const Attempt& attempt : attempts) {
    const int32_t devices = workload.jobs[attempt.job].devices;
    changes.insert(changes.end(), {{attempt.start, devices}, {attempt.end, -devices}});
  }
  std::ranges::sort(changes);
  int64_t in_use = 0;
  int64_t most = 0;
  for (const auto& [time, devices] : changes) most = std::max(most, in_use += devices);
  return most;
}

Outcome recorded(const Workload& workload, const Site& site) {
  Outcome outcome;
  outcome.jobs.resize(workload.jobs.size());
  for (int32_t number = 0; number < std::ssize(workload.jobs); ++number) {
    const Job& job = workload.jobs[number];
    const Time start = job.submit + job.recorded_wait;
    JobResult& result = outcome.jobs[number];
    result.fate = job.devices > site.devices ? Fate::kTooLarge : Fate::kNotRecorded;
    if (job.devices > site.devices || job.recorded_wait < 0) continue;
    result = {.start = start,
              .end = start + job.run,
              .waited = job.recorded_wait,
              .kept = job.run,
              .fate = Fate::kDone};
    outcome.attempts.push_back({number, start, result.end});
  }
  if (const int64_t most = most_in_use(workload, outcome.attempts); most > site.devices) {
    outcome.remarks.push_back(fmt::format(
        "the trace's own starts use up to {} devices at once, more than the {} simulated (see --devices)",
        format_count(most), format_count(site.devices)));
  }
  return outcome;
}

}  // namespace

Outcome simulate(const Workload& workload, const Site& site, const Policy& policy,
                 const Questions& questions) {
  return policy.is_recorded ? recorded(workload, site) : Simulation(workload, site, policy, questions).run();
}

Simulation::Simulation(const Workload& workload, const Site& site, const Policy& policy,
                       const Questions& questions)
    : workload_(workload),
      site_(site),
      policy_(policy),
      questions_(questions),
      outcome_{.jobs = std::vector<JobResult>(workload.jobs.size()),
               .remarks = unmatched_names(policy, workload)},
      origin_(workload.jobs.front().submit),
      now_(origin_),
      zones_(site, policy, origin_),
      directory_(policy),
      shares_(policy.fair_share, directory_),
      roster_(workload, site, policy, zones_, directory_, shares_, outcome_),
      queue_(workload, policy, roster_, shares_),
      machine_((site.devices_per_node == 0 ? make_pool : make_nodes)(site, zones_, policy)),
      faults_(site, origin_),
      pending_(workload.jobs.size()),
      demands_(policy.guarantees.size()),
      fits_(roster_.kinds),
      unsettled_(std::ranges::count(outcome_.jobs, Fate::kWaiting, &JobResult::fate)) {
  outcome_.attempts.reserve(unsettled_);
  for (size_t i = 0; i < policy.guarantees.size(); ++i)
    outcome_.guarantees.push_back({policy.guarantees[i].name, zones_.guaranteed_devices(i)});
  for (size_t i = 0; i < policy.reservations.size(); ++i) {
    const Time from = zones_.period(i, origin_).from;
    if (from > workload.jobs.back().submit + 365 * kDay) {
      outcome_.remarks.push_back(
          fmt::format("reservation \"{}\" lies outside the time of the trace", policy.reservations[i].name));
    }
  }
}

Outcome Simulation::run() {
  while (unsettled_ > 0) {
    throw_if_stop_requested();
    const Time next = next_event();
    // Repairs and reservations go on for ever, even if they never leave room for the last jobs.
    const bool is_idle = running_jobs_ == 0 && arrived_ == std::ssize(workload_.jobs);
    if (next == kNever ||
        (is_idle && next > std::max(last_start_, workload_.jobs.back().submit) + kLongestRun))
      break;
    advance_to(next);
    const int32_t first_arrival = arrived_;
    handle_events();
    schedule();
    if (questions_.first_reasons || !questions_.stories.empty()) answer_questions(first_arrival);
  }
  now_ = workload_.jobs.back().submit;
  for (const Attempt& attempt : outcome_.attempts) now_ = std::max(now_, attempt.end);
  for (int32_t job = 0; unsettled_ > 0; ++job) {
    if (outcome_.jobs[job].fate != Fate::kWaiting) continue;
    close_wait(job);
    settle(job, outcome_.jobs[job].start < 0 ? Fate::kNeverStarted : Fate::kGaveUp);
  }
  return std::move(outcome_);
}

Time Simulation::next_event() {
  // An entry outlives a run that was interrupted.
  while (!ends_.empty() &&
         (!runs_[ends_.top().second].is_live || runs_[ends_.top().second].end != ends_.top().first))
    ends_.pop();
  const Time arrival = arrived_ < std::ssize(workload_.jobs) ? workload_.jobs[arrived_].submit : kNever;
  return std::min({arrival, ends_.empty() ? kNever : ends_.top().first, faults_.next().time, wake_});
}

void Simulation::advance_to(Time time) {
  const auto seconds = static_cast<double>(time - std::exchange(now_, time));
  if (is_fragmented_) outcome_.fragmented_device_seconds += seconds * machine_->free();
  outcome_.down_device_seconds += seconds * down_devices_;
  for (size_t i = 0; i < demands_.size(); ++i) {
    GuaranteeResult& result = outcome_.guarantees[i];
    const int64_t owed = std::min(result.devices - demands_[i].running, demands_[i].waiting);
    if (owed > 0) result.short_device_seconds += seconds * static_cast<double>(owed);
  }
  wake_ = kNever;
  ++version_;
}

void Simulation::handle_events() {
  while (!ends_.empty() && ends_.top().first == now_) {
    const int32_t number = ends_.top().second;
    ends_.pop();
    if (runs_[number].is_live && runs_[number].end == now_) finish(number);
  }
  for (; faults_.next().time == now_; faults_.pop()) fail_node(faults_.next());
  for (; arrived_ < std::ssize(workload_.jobs) && workload_.jobs[arrived_].submit == now_; ++arrived_) {
    if (outcome_.jobs[arrived_].fate == Fate::kWaiting) enqueue(arrived_);
  }
}

void Simulation::fail_node(const Faults::Fault& fault) {
  Piece out = {site_.devices_per_node == 0 ? 0 : fault.device / site_.devices_per_node,
               std::max(1, site_.devices_per_node)};
  const bool is_pool = site_.devices_per_node == 0;
  while (is_pool && fault.device >= zones_.all()[out.node].first + zones_.all()[out.node].size) ++out.node;
  // A pool's devices have no numbers, so the runs of the zone are laid end to end.
  int32_t position = is_pool ? fault.device - zones_.all()[out.node].first : 0;
  chosen_.clear();
  for (int32_t number = 0; number < std::ssize(runs_) && position >= 0; ++number) {
    if (!runs_[number].is_live) continue;
    for (const Piece& piece : runs_[number].pieces) {
      if (piece.node != out.node) continue;
      if (is_pool) position -= piece.devices;
      if (!is_pool || position < 0) chosen_.push_back(number);
    }
  }
  if (!chosen_.empty() && runs_[chosen_[0]].job < 0) return;
  ++outcome_.node_failures;
  // No promise survives the loss of a node.
  drop_plans();
  for (const int32_t number : chosen_) interrupt(number, true);
  open_run({.expected_end = fault.repaired, .end = fault.repaired}, {out});
  down_devices_ += out.devices;
}

}  // namespace keel::sim
