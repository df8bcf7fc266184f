// The clock: arrivals, ends and failures, with a pass of the scheduler after each moment that has any.
#include "simulate/schedule/simulate.h"

#include <optional>
#include <tuple>
#include <utility>

#include "base/signals.h"
#include "base/units.h"
#include "simulate/schedule/dispatcher.h"
#include "simulate/schedule/explainer.h"
#include "simulate/schedule/faults.h"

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
  Outcome outcome = {.jobs = std::vector<JobResult>(workload.jobs.size())};
  for (int32_t number = 0; number < std::ssize(workload.jobs); ++number) {
    const TraceJob& job = workload.jobs[number];
    const Time start = job.submit + job.recorded_wait;
    JobResult& result = outcome.jobs[number];
    result.fate = job.devices > site.devices ? Fate::kTooLarge : Fate::kNotRecorded;
    if (job.devices > site.devices || job.recorded_wait < 0) continue;
    result = {.start = start,
              .end = start + job.run,
              .waited = job.recorded_wait,
              .kept = job.run,
              .fate = Fate::kDone};
    outcome.attempts.push_back({number, start, result.end, job.run});
  }
  if (const int64_t most = most_in_use(workload, outcome.attempts); most > site.devices) {
    outcome.remarks.push_back(fmt::format(
        "the trace's own starts use up to {} devices at once, more than the {} simulated (see --devices)",
        format_count(most), format_count(site.devices)));
  }
  return outcome;
}

class Simulation {
 public:
  Simulation(const Workload& workload, const Site& site, const Policy& policy, const Questions& questions)
      : state_{workload, site, policy, questions} {
    for (size_t i = 0; i < policy.reservations.size(); ++i) {
      if (state_.zones.period(i, state_.origin).from <= jobs_.back().submit + 365 * kDay) continue;
      state_.outcome.remarks.push_back(
          fmt::format("reservation \"{}\" lies outside the time of the trace", policy.reservations[i].name));
    }
  }

  Outcome run() {
    Outcome& outcome = state_.outcome;
    auto totals = std::tie(outcome.fragmented_device_seconds, outcome.down_device_seconds,
                           outcome.node_failures, outcome.guarantees);
    // Waiting for jobs that then never start is no part of the replay.
    std::optional<std::tuple<double, double, int64_t, std::vector<GuaranteeResult>>> before_idle;
    while (controller_.has_unsettled()) {
      throw_if_stop_requested();
      const Time next = std::min({next_arrival(), runs_.next_end().first, faults_.next().time, pass_.next});
      // Repairs and reservations go on for ever, even if they never leave room for the last jobs.
      const bool is_idle = runs_.jobs() == 0 && next_arrival() == kNever;
      if (!is_idle) before_idle.reset();
      if (is_idle && !before_idle) before_idle = totals;
      if (next == kNever ||
          (is_idle && next > std::max(controller_.last_start(), jobs_.back().submit) + kLongestRun)) {
        if (before_idle) totals = *before_idle;
        break;
      }
      advance_to(next);
      const int32_t first_arrival = arrived_;
      handle_events();
      pass_ = dispatcher_.schedule();
      answer_questions(first_arrival);
    }
    state_.now = jobs_.back().submit;
    for (const Attempt& attempt : outcome.attempts) state_.now = std::max(state_.now, attempt.end);
    controller_.abandon_waiting();
    return std::move(outcome);
  }

 private:
  Time next_arrival() const { return arrived_ < std::ssize(jobs_) ? jobs_[arrived_].submit : kNever; }

  void advance_to(Time time) {
    const auto seconds = static_cast<double>(time - std::exchange(state_.now, time));
    if (pass_.is_fragmented) state_.outcome.fragmented_device_seconds += seconds * state_.machine->free();
    state_.outcome.down_device_seconds += seconds * runs_.down_devices();
    state_.outcome.spare_device_seconds += seconds * runs_.spare_nodes() * state_.site.devices_per_node;
    guarantees_.elapse(seconds);
  }

  void handle_events() {
    for (auto end = runs_.next_end(); end.first == state_.now; end = runs_.next_end())
      controller_.finish(end.second);
    for (; faults_.next().time == state_.now; faults_.pop()) controller_.fail_node(faults_.next());
    for (; next_arrival() == state_.now; ++arrived_) {
      if (state_.outcome.jobs[arrived_].fate == Fate::kWaiting) controller_.enqueue(arrived_);
    }
  }

  void answer_questions(int32_t first_arrival) {
    for (int32_t job = first_arrival; job < arrived_ && state_.questions.first_reasons; ++job) {
      if (controller_.is_waiting(job))
        state_.outcome.jobs[job].first_reason =
            why_waiting(state_, runs_, plans_, job, pass_.blocked, false).reason;
    }
    for (const int32_t job : state_.questions.stories) {
      if (controller_.is_waiting(job))
        controller_.add_episode(job, why_waiting(state_, runs_, plans_, job, pass_.blocked, true));
    }
  }

  // Each part knows only those above it.
  ReplayState state_;
  RunningJobs runs_{state_};
  BackfillPlans plans_{state_};
  GuaranteeDemand guarantees_{state_};
  JobController controller_{state_, runs_, plans_, guarantees_};
  Preemptor preemptor_{state_, runs_, plans_, controller_};
  Dispatcher dispatcher_{state_, plans_, controller_, preemptor_};
  Faults faults_{state_.site, state_.origin};
  const std::vector<TraceJob>& jobs_ = state_.workload.jobs;
  int32_t arrived_ = 0;
  Dispatcher::Pass pass_;
};

}  // namespace

Outcome simulate(const Workload& workload, const Site& site, const Policy& policy,
                 const Questions& questions) {
  return policy.is_recorded ? recorded(workload, site) : Simulation(workload, site, policy, questions).run();
}

}  // namespace keel::sim
