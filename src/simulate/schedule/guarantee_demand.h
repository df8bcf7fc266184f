// What the owners of each guarantee hold and wait for. That closes its loans, and tells whether it was kept.
#pragma once

#include <bit>
#include <utility>

#include "simulate/schedule/replay_state.h"

namespace keel::sim {

class GuaranteeDemand {
 public:
  explicit GuaranteeDemand(ReplayState& state)
      : state_(state),
        demands_(state.policy.guarantees.size()),
        covered_by_(demands_.empty() ? 0 : state.workload.jobs.size()) {
    for (size_t i = 0; i < demands_.size(); ++i)
      state.outcome.guarantees.push_back(
          {state.policy.guarantees[i].name, state.zones.guaranteed_devices(i)});
  }

  // Each is 1 as the job begins to run or wait, and -1 as it stops.
  void change(int32_t job, int running, int waiting) {
    for (uint64_t rest = state_.table.association_of(job).access->guarantees; rest != 0; rest &= rest - 1) {
      const int number = std::countr_zero(rest);
      Demand& demand = demands_[number];
      demand.running += running * state_.devices(job);
      demand.waiting += waiting * state_.devices(job);
      const int64_t guaranteed = state_.zones.guaranteed_devices(number);
      if (waiting > 0 && demand.running + demand.waiting <= guaranteed)
        covered_by_[job] |= uint64_t{1} << number;
      const bool is_wanted = demand.waiting > 0 && demand.running < guaranteed;
      state_.zones.close_loans(number, state_.policy.guarantees[number].close_on_demand && is_wanted);
    }
  }

  void end_wait(int32_t job, Time waited) {
    if (demands_.empty()) return;
    change(job, 0, -1);
    for (uint64_t rest = std::exchange(covered_by_[job], 0); rest != 0; rest &= rest - 1) {
      GuaranteeResult& result = state_.outcome.guarantees[std::countr_zero(rest)];
      ++result.covered_jobs;
      if (waited > state_.policy.guarantees[std::countr_zero(rest)].within) ++result.missed_jobs;
    }
  }

  void elapse(double seconds) {
    for (size_t i = 0; i < demands_.size(); ++i) {
      GuaranteeResult& result = state_.outcome.guarantees[i];
      const int64_t owed = std::min(result.devices - demands_[i].running, demands_[i].waiting);
      if (owed > 0) result.short_device_seconds += seconds * static_cast<double>(owed);
    }
  }

 private:
  struct Demand {
    int64_t running = 0;  // devices
    int64_t waiting = 0;
  };

  ReplayState& state_;
  std::vector<Demand> demands_;
  std::vector<uint64_t> covered_by_;  // for each job, the guarantees that had room when it joined the queue
};

}  // namespace keel::sim
