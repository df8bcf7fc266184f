// What the scheduler decides at one moment, for each kind of backfill.
#include <utility>

#include "cluster/simulate/schedule/simulation.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace keel::sim {

Request Simulation::request_of(const Lane& lane, Time duration, Reach reach) const {
  const Owner& owner = roster_.owners[lane.owner];
  Request request = {lane.shape, duration, owner.access, reach, roster_.queues[owner.queue].backfill};
  // In LSF nobody borrows from a job that waits for one without a limit.
  if (policy_.backfill == Backfill::kReserve && !plans_.empty() &&
      plans_[0].hold.start - now_ > 2 * kLongestRun)
    request.may_backfill = false;
  return request;
}

Request Simulation::request_of(int32_t job, Reach reach) const {
  return request_of(roster_.lane_of(job), duration(job), reach);
}

Time Simulation::longest_now(const Lane& lane) {
  Fit& fit = fits_[lane.kind];
  if (std::exchange(fit.version, version_) != version_)
    fit.longest = machine_->longest(request_of(lane, 1), now_);
  return fit.longest == 0 || roster_.full_counter(lane) != nullptr ? 0 : fit.longest;
}

// A job that is over a limit, or that fits only by borrowing, holds nobody up.
int32_t Simulation::first_plannable() const {
  return queue_.first(kAnySize, false, [&](const Lane& lane) {
    return lane.fits_without_loans && roster_.full_counter(lane) == nullptr ? kNever : 0;
  });
}

int32_t Simulation::first_that_fits() {
  if (machine_->free() == 0) return -1;
  return queue_.first(machine_->free(), policy_.shortest_first,
                      [&](const Lane& lane) { return longest_now(lane); });
}

bool Simulation::try_start(int32_t job) {
  if (workload_.jobs[job].devices > machine_->free() || !machine_->place(request_of(job), now_, pieces_))
    return false;
  queue_.remove(job);
  begin(job, pieces_);
  return true;
}

void Simulation::backfill() {
  for (int32_t job = first_that_fits(); job >= 0; job = first_that_fits()) {
    if (!try_start(job)) fail("job {} was found to fit, and then did not", workload_.id(workload_.jobs[job]));
  }
}

void Simulation::set_hold(const Hold& hold, int sign) {
  machine_->hold(hold, sign);
  ++version_;
}

// Takes a job out of the queue, or with a sign of -1 puts it back. Under EASY it stays, so that it competes
// with new jobs for the one plan. Where the plan is a promise, it counts against the job's limits.
void Simulation::set_aside(int32_t job, int sign) {
  if (policy_.backfill == Backfill::kEasy) return;
  sign > 0 ? queue_.remove(job) : queue_.add(job, duration(job));
  if (policy_.backfill != Backfill::kSlurm) roster_.count_against_limits(roster_.lane_of(job), sign);
  if (policy_.backfill == Backfill::kReserve)
    shares_.reserve(roster_.owner_of(job).leaf, sign * workload_.jobs[job].slots, now_);
}

bool Simulation::make_plan(int32_t job) {
  Hold hold = machine_->plan(request_of(job, Reach::kWithoutLoans), now_);
  if (hold.start == kNever) return false;
  if (policy_.backfill == Backfill::kSlurm && site_.devices_per_node > 0) {
    for (Piece& piece : hold.pieces) piece.devices = site_.devices_per_node;
  }
  if (outcome_.jobs[job].promised < 0) outcome_.jobs[job].promised = hold.start;
  set_hold(hold, 1);
  set_aside(job, 1);
  plans_.push_back({job, std::move(hold)});
  return true;
}

// Its old place is still there for it, so it never moves back.
void Simulation::replan(Plan& plan) {
  set_hold(plan.hold, -1);
  Hold hold = machine_->plan(request_of(plan.job, Reach::kWithoutLoans), now_);
  if (hold.start < plan.hold.start) plan.hold = std::move(hold);
  set_hold(plan.hold, 1);
}

void Simulation::drop_plan(size_t index) {
  set_hold(plans_[index].hold, -1);
  set_aside(plans_[index].job, -1);
  plans_.erase(plans_.begin() + static_cast<std::ptrdiff_t>(index));
}

void Simulation::drop_plans() {
  while (!plans_.empty()) drop_plan(plans_.size() - 1);
  plans_are_stale_ = false;
}

bool Simulation::try_start_planned(size_t index) {
  const int32_t job = plans_[index].job;
  Request request = request_of(job);
  if (request.shape.devices > machine_->free() || !machine_->could_fit(request, now_)) return false;
  const Time planned = plans_[index].hold.start;
  request.may_backfill |= planned == now_;
  set_hold(plans_[index].hold, -1);
  const bool fits = machine_->place(request, now_, pieces_);
  set_hold(plans_[index].hold, 1);
  if (!fits) return false;
  drop_plan(index);
  queue_.remove(job);
  begin(job, pieces_);
  plans_are_stale_ |= planned > now_ && !plans_.empty();
  return true;
}

// Starts jobs until one cannot, and returns that one or -1.
int32_t Simulation::start_in_order() {
  for (int32_t job = first_plannable(); job >= 0; job = first_plannable()) {
    // Under EASY, the plan of a job that has been overtaken is kept as long as it is in nobody's way.
    const bool is_planned = !plans_.empty() && plans_[0].job == job;
    if (!is_planned && try_start(job)) continue;
    if (!plans_.empty() && machine_->could_fit(request_of(job), now_)) {
      drop_plans();
      if (try_start(job)) continue;
    }
    if (!try_preempting(job)) return job;
  }
  return -1;
}

void Simulation::easy_pass() {
  blocked_ = start_in_order();
  if (!plans_.empty() && (plans_[0].job != blocked_ || plans_are_stale_)) drop_plans();
  if (blocked_ < 0) return backfill();
  if (machine_->free() == 0 && victims_.empty()) return;
  if (plans_.empty()) make_plan(blocked_);
  if (plans_.empty()) return backfill();
  // Backfill must also leave the planned job its room under the limits.
  const Lane& lane = roster_.lane_of(blocked_);
  roster_.count_against_limits(lane, 1);
  preempt_for_waiting_jobs();
  backfill();
  roster_.count_against_limits(lane, -1);
}

void Simulation::conservative_pass() {
  preempt_for_waiting_jobs();
  if (std::exchange(plans_are_stale_, false)) {
    for (Plan& plan : plans_) replan(plan);
  }
  // Those that are due go first. Others may start early on a loan.
  for (const bool is_due : {true, false}) {
    for (size_t i = 0; i < plans_.size() && (is_due || !demands_.empty());) {
      if ((is_due && plans_[i].hold.start > now_) || !try_start_planned(i)) ++i;
    }
  }
  std::vector<int32_t> unplanned;
  for (int32_t job = 0;
       std::ssize(plans_) + std::ssize(unplanned) < policy_.depth && (job = first_plannable()) >= 0;) {
    if (try_start(job)) continue;
    if (!make_plan(job)) {
      queue_.remove(job);
      unplanned.push_back(job);
    } else if (plans_.back().hold.start == now_) {
      try_start_planned(plans_.size() - 1);
    }
  }
  for (const int32_t job : unplanned) queue_.add(job, duration(job));
  backfill();
  if (!plans_.empty()) blocked_ = plans_[0].job;
}

void Simulation::slurm_pass() {
  blocked_ = start_in_order();
  preempt_for_waiting_jobs();
  if (queue_.empty() || machine_->free() == 0) return;
  const Time cycle = policy_.interval == 0 ? now_ : origin_ + round_up(now_ - origin_, policy_.interval);
  if (cycle > now_) return wake_at(cycle);
  // Once no job fits now, further plans could change nothing.
  for (int64_t tested = 0; tested < policy_.depth && first_that_fits() >= 0; ++tested) {
    const int32_t job = first_plannable();
    if (job < 0 || (!try_start(job) && !make_plan(job))) {
      backfill();
      break;
    }
  }
  drop_plans();
}

void Simulation::reserve_pass() {
  if (!plans_.empty() && !try_start_planned(0) && now_ >= reserve_changes_) {
    drop_plans();
    reserve_changes_ = now_ + policy_.interval;
  } else if (plans_.empty() && is_gathering_) {
    reserve_changes_ = now_;
  }
  if (!plans_.empty() && std::exchange(plans_are_stale_, false)) replan(plans_[0]);
  preempt_for_waiting_jobs();
  const auto gathering_time = [&](const Lane& lane) {
    return roster_.queues[roster_.owners[lane.owner].queue].reserve.value_or(policy_.reserve);
  };
  while (plans_.empty() && now_ >= reserve_changes_ && machine_->free() > 0) {
    const int32_t job = queue_.first(kAnySize, false, [&](const Lane& lane) {
      const bool may_gather = gathering_time(lane) > 0 && lane.shape.devices > 1 && lane.fits_without_loans;
      return may_gather && roster_.full_counter(lane) == nullptr ? kNever : longest_now(lane);
    });
    if (job >= 0 && try_start(job)) continue;
    if (job < 0 || !make_plan(job)) break;
    reserve_changes_ = now_ + gathering_time(roster_.lane_of(job));
  }
  backfill();
  is_gathering_ = !plans_.empty();
  if (is_gathering_) blocked_ = plans_[0].job;
  if (waiting_jobs_ > 0) wake_at(reserve_changes_);
}

void Simulation::schedule() {
  blocked_ = -1;
  is_fragmented_ = false;
  if (waiting_jobs_ == 0) return;
  if (queue_.is_dynamic() && now_ >= next_refresh_) {
    shares_.refresh(now_);
    queue_.refresh(now_);
    next_refresh_ = origin_ + round_up(now_ - origin_ + 1, policy_.priority_period);
  }
  switch (policy_.backfill) {
    case Backfill::kNone:
      blocked_ = start_in_order();
      preempt_for_waiting_jobs();
      if (blocked_ < 0) backfill();
      break;
    case Backfill::kGreedy:
      blocked_ = start_in_order();
      preempt_for_waiting_jobs();
      backfill();
      break;
    case Backfill::kEasy:
      easy_pass();
      break;
    case Backfill::kConservative:
      conservative_pass();
      break;
    case Backfill::kSlurm:
      slurm_pass();
      break;
    case Backfill::kReserve:
      reserve_pass();
      break;
  }
  if (waiting_jobs_ == 0) return;
  if (blocked_ < 0 && site_.devices_per_node > 0 && machine_->free() > 0) blocked_ = first_plannable();
  if (blocked_ >= 0 && pending_[blocked_].since < 0) blocked_ = -1;
  is_fragmented_ = blocked_ >= 0 && workload_.jobs[blocked_].devices <= machine_->free() &&
                   !machine_->could_fit(request_of(blocked_, Reach::kEverywhere), now_);
  for (const Plan& plan : plans_) wake_at(plan.hold.start);
  wake_at(preempt_again_);
  if (zones_.has_reservations()) wake_at(zones_.next_boundary(now_));
  if (queue_.is_dynamic() && machine_->free() > 0) wake_at(next_refresh_);
}

}  // namespace keel::sim
