// A job's way from the queue onto devices and off them again, with all the books that this touches.
#include <cmath>
#include <utility>

#include "simulate/schedule/racks.h"
#include "simulate/schedule/simulation.h"

namespace keel::sim {
namespace {

// A job is given up after so many failures in a row that left no checkpoint.
constexpr int32_t kMostFruitlessFailures = 100;

}  // namespace

Time Simulation::restart_seconds(int32_t job) const {
  const JobResult& result = outcome_.jobs[job];
  return result.failures + result.preemptions == 0
             ? 0
             : std::llround(std::min<double>(site_.model.restart_seconds, kLongestRun));
}

Time Simulation::seconds_to_finish(int32_t job) const {
  return restart_seconds(job) +
         roster_.lane_of(job).checkpoints.seconds_for(roster_.entries[job].run - outcome_.jobs[job].kept);
}

// Its owner would ask for more time sooner than see its checkpoints carry it past its limit.
Time Simulation::duration(int32_t job) const {
  return std::max(restart_seconds(job) + roster_.entries[job].limit - outcome_.jobs[job].kept,
                  seconds_to_finish(job));
}

void Simulation::change_demand(int32_t job, int running, int waiting) {
  waiting_jobs_ += waiting;
  running_jobs_ += running;
  for (uint64_t rest = roster_.owner_of(job).access->guarantees; rest != 0; rest &= rest - 1) {
    const int number = std::countr_zero(rest);
    Demand& demand = demands_[number];
    demand.running += running * workload_.jobs[job].devices;
    demand.waiting += waiting * workload_.jobs[job].devices;
    const int64_t guaranteed = zones_.guaranteed_devices(number);
    if (waiting > 0 && demand.running + demand.waiting <= guaranteed)
      pending_[job].covered_by |= uint64_t{1} << number;
    zones_.close_loans(number, policy_.guarantees[number].close_on_demand && demand.waiting > 0 &&
                                   demand.running < guaranteed);
  }
}

void Simulation::enqueue(int32_t job) {
  pending_[job].since = now_;
  change_demand(job, 0, 1);
  queue_.add(job, duration(job));
}

void Simulation::close_wait(int32_t job) {
  const Time waited = now_ - std::exchange(pending_[job].since, -1);
  outcome_.jobs[job].waited += waited;
  change_demand(job, 0, -1);
  for (uint64_t rest = std::exchange(pending_[job].covered_by, 0); rest != 0; rest &= rest - 1) {
    GuaranteeResult& result = outcome_.guarantees[std::countr_zero(rest)];
    ++result.covered_jobs;
    if (waited > policy_.guarantees[std::countr_zero(rest)].within) ++result.missed_jobs;
  }
}

Simulation::Victim Simulation::victim_key(int32_t number) const {
  return {roster_.queue_of(runs_[number].job).priority, -runs_[number].start, number};
}

int32_t Simulation::open_run(Run run, const Pieces& pieces) {
  if (spare_runs_.empty()) {
    spare_runs_.push_back(static_cast<int32_t>(runs_.size()));
    runs_.emplace_back();
  }
  const int32_t number = spare_runs_.back();
  spare_runs_.pop_back();
  run.pieces = std::move(runs_[number].pieces);  // for its capacity
  run.pieces = pieces;
  run.is_live = true;
  run.start = now_;
  machine_->occupy(pieces, run.expected_end, 1);
  ends_.emplace(run.end, number);
  runs_[number] = std::move(run);
  ++version_;
  return number;
}

void Simulation::begin(int32_t job, const Pieces& pieces) {
  JobResult& result = outcome_.jobs[job];
  const Owner& owner = roster_.owner_of(job);
  close_wait(job);
  change_demand(job, 1, 0);
  roster_.count_against_limits(roster_.lane_of(job), 1);
  shares_.charge(owner.leaf, workload_.jobs[job], now_, now_, 1);
  queue_.reconsider(roster_.lane_of(job).owner);
  if (result.start < 0) result.start = now_;
  last_start_ = now_;

  Run run = {.job = job,
             .is_preemptible = roster_.queues[owner.queue].preemptible,
             .expected_end = now_ + duration(job)};
  run.end = run.done_at = now_ + seconds_to_finish(job);
  for (size_t i = 0; i < pieces.size() && (!demands_.empty() || zones_.has_reservations()); ++i) {
    const int32_t zone = machine_->zone_of(pieces[i].node);
    run.end = std::min(run.end, zones_.kill_time(zone, now_));
    const int32_t guarantee = zones_.all()[zone].guarantee;
    if (guarantee >= 0 && has_bit(owner.access->guarantees, guarantee)) {
      run.is_preemptible = false;
    } else if (guarantee >= 0) {
      run.borrowed |= uint64_t{1} << guarantee;
    }
  }
  if (spans_needless_racks(pieces, site_.nodes_per_rack)) ++outcome_.split_across_racks;
  const int32_t number = open_run(std::move(run), pieces);
  if (runs_[number].is_preemptible) {
    victims_.insert(victim_key(number));
    preemptible_devices_ += workload_.jobs[job].devices;
  }
}

void Simulation::close_run(int32_t number) {
  Run& run = runs_[number];
  run.is_live = false;
  spare_runs_.push_back(number);
  machine_->occupy(run.pieces, run.expected_end, -1);
  ++version_;
  if (run.job < 0) {
    down_devices_ -= run.pieces[0].devices;
    return;
  }
  if (!plans_.empty() && now_ < run.expected_end) {
    // A single plan moves only if this job was expected to outlast it.
    const Hold& hold = plans_[0].hold;
    const bool is_alone = plans_.size() == 1 && policy_.backfill != Backfill::kConservative;
    if (!is_alone || (run.expected_end >= hold.start && machine_->may_advance(hold, run.pieces, now_)))
      note_freed(run.pieces, run.expected_end);
  }
  const Job& job = workload_.jobs[run.job];
  change_demand(run.job, -1, 0);
  roster_.count_against_limits(roster_.lane_of(run.job), -1);
  shares_.charge(roster_.owner_of(run.job).leaf, job, run.start, now_, -1);
  queue_.reconsider(roster_.lane_of(run.job).owner);
  if (run.is_preemptible) {
    victims_.erase(victim_key(number));
    preemptible_devices_ -= job.devices;
  }
  outcome_.attempts.push_back({run.job, run.start, now_});
  if (questions_.placements) outcome_.placements.push_back(run.pieces);
}

void Simulation::settle(int32_t job, Fate fate) {
  outcome_.jobs[job].fate = fate;
  outcome_.jobs[job].end = now_;
  --unsettled_;
}

void Simulation::finish(int32_t number) {
  close_run(number);
  const Run& run = runs_[number];
  if (run.job < 0) return;
  const bool is_done = run.done_at == now_;
  if (is_done) {
    JobResult& result = outcome_.jobs[run.job];
    const Time work = roster_.entries[run.job].run - result.kept;
    result.lost[Loss::kRestarts] += restart_seconds(run.job);
    result.lost[Loss::kCheckpoints] += roster_.lane_of(run.job).checkpoints.seconds_for(work) - work;
    result.kept += static_cast<int32_t>(work);
  } else {
    keep_saved_work(run, Loss::kPreemption);
  }
  tell(run.job, {.from = run.start, .detail = is_done ? "to its end" : "until its reservation ended"});
  settle(run.job, is_done ? Fate::kDone : Fate::kKilledWithReservation);
}

// For a run that was cut short: keeps the work up to its last complete checkpoint, and returns it.
Time Simulation::keep_saved_work(const Run& run, Loss cause) {
  const Checkpoints& checkpoints = roster_.lane_of(run.job).checkpoints;
  const Time restart = std::min(now_ - run.start, restart_seconds(run.job));
  const Time working = now_ - run.start - restart;
  const Time saves = checkpoints.completed_in(working);
  const Time saved = saves * checkpoints.interval;
  JobResult& result = outcome_.jobs[run.job];
  result.kept += static_cast<int32_t>(saved);
  result.lost[Loss::kRestarts] += restart;
  result.lost[Loss::kCheckpoints] += saves * checkpoints.save;
  result.lost[cause] += working - saved - saves * checkpoints.save;
  return saved;
}

void Simulation::interrupt(int32_t number, bool by_failure) {
  close_run(number);
  const Run& run = runs_[number];
  int32_t& fruitless = pending_[run.job].fruitless_failures;
  fruitless = keep_saved_work(run, by_failure ? Loss::kFailures : Loss::kPreemption) > 0
                  ? 0
                  : fruitless + (by_failure ? 1 : 0);
  JobResult& result = outcome_.jobs[run.job];
  ++(by_failure ? result.failures : result.preemptions);
  tell(run.job, {.from = run.start, .detail = by_failure ? "until a node failed" : "until it was preempted"});
  // With the time to restart, its limit may no longer pass between reservations, or for a loan.
  if (fruitless == kMostFruitlessFailures ||
      !zones_.ever_admits(request_of(run.job, Reach::kAllLoans), now_)) {
    settle(run.job, Fate::kGaveUp);
  } else {
    enqueue(run.job);
  }
}

}  // namespace keel::sim
