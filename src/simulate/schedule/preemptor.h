// Requeues running jobs, for a job of a higher queue or for the owner of the devices that they borrowed.
#pragma once

#include "simulate/schedule/job_controller.h"

namespace keel::sim {

class Preemptor {
 public:
  Preemptor(ReplayState& state, const RunningJobs& runs, BackfillPlans& plans, JobController& controller)
      : state_(state), runs_(runs), plans_(plans), controller_(controller), retry_at_(state.table.kinds) {}

  bool has_victims() const { return !runs_.victims().empty(); }
  // When the last search that failed may be tried again.
  Time last_retry() const { return last_retry_; }
  // Starts a job that is in the queue or has a plan, if requeueing others makes room for it.
  bool try_preempting(int32_t job);
  // The same for all that wait, but for `blocked`, which has been tried.
  void preempt_for_waiting_jobs(int32_t blocked);

 private:
  bool may_try_preempting(const Bucket& bucket) const;
  bool may_preempt(const Association& association, const JobRun& victim) const;
  std::vector<int32_t> find_victims(const Request& request, const Association& association) const;
  bool put_off_preempting(const Bucket& bucket);

  ReplayState& state_;
  const RunningJobs& runs_;
  BackfillPlans& plans_;
  JobController& controller_;
  std::vector<Time> retry_at_;  // for each kind of bucket
  Time last_retry_ = 0;
  Allocation allocation_;
};

}  // namespace keel::sim
