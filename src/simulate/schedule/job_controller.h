// A job's way from the queue onto devices and off them again, with all the accounting that this touches.
#pragma once

#include "simulate/schedule/backfill_plans.h"
#include "simulate/schedule/faults.h"
#include "simulate/schedule/guarantee_demand.h"

namespace keel::sim {

class JobController {
 public:
  JobController(ReplayState& state, RunningJobs& runs, BackfillPlans& plans, GuaranteeDemand& guarantees)
      : state_(state),
        runs_(runs),
        plans_(plans),
        guarantees_(guarantees),
        pending_(state.workload.jobs.size()),
        unsettled_(std::ranges::count(state.outcome.jobs, Fate::kWaiting, &JobResult::fate)) {
    state.outcome.attempts.reserve(unsettled_);
  }

  // In the queue, or with a plan.
  bool is_waiting(int32_t job) const { return pending_[job].since >= 0; }
  bool has_waiting() const { return waiting_ > 0; }
  // Whether any job's fate is still open.
  bool has_unsettled() const { return unsettled_ > 0; }
  Time last_start() const { return last_start_; }

  void enqueue(int32_t job);
  // For a job that is in the queue, and has no plan that took it out.
  void start(int32_t job, const Allocation& allocation);
  // These two take the number of a run.
  void finish(int32_t number);
  void requeue(int32_t number, bool by_failure);
  void fail_node(const Faults::Fault& fault);
  // At the end of the replay.
  void abandon_waiting();
  // For a job that was asked about: ends its last episode where this one begins, unless it is the same again.
  void add_episode(int32_t job, Episode episode);

 private:
  struct Pending {
    Time since = -1;                 // -1: it is not waiting
    int32_t fruitless_failures = 0;  // in a row, that left neither a checkpoint nor a newer copy in memory
    int32_t fruitless_runs = 0;      // in a row, that failed and left no checkpoint
  };

  void close_wait(int32_t job);
  void charge(int32_t job, Time start, int sign);
  void close_run(int32_t number);
  void keep(int32_t job, Time work);
  Time keep_saved_work(const JobRun& run, Loss cause);
  void recover(int32_t number, const Faults::Fault& fault, int32_t node);
  void settle(int32_t job, Fate fate);

  ReplayState& state_;
  RunningJobs& runs_;
  BackfillPlans& plans_;
  GuaranteeDemand& guarantees_;
  std::vector<Pending> pending_;
  int64_t unsettled_;
  int64_t waiting_ = 0;
  Time last_start_ = 0;
};

}  // namespace keel::sim
