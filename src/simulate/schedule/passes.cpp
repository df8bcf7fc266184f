// What the scheduler decides at one moment, for each kind of backfill.
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "simulate/schedule/simulation.h"

namespace keel::sim {
namespace {

bool asks_no_more(const Request& a, const Request& b) {
  return a.duration <= b.duration && a.access == b.access && a.shape.devices <= b.shape.devices &&
         a.shape.width <= b.shape.width && a.shape.all_nodes() <= b.shape.all_nodes();
}

}  // namespace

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

Time Simulation::longest_of_kind(const Lane& lane) {
  Fit& fit = fits_[lane.kind];
  if (std::exchange(fit.version, version_) != version_)
    fit.longest = machine_->longest(request_of(lane, 1), now_);
  return fit.longest;
}

Time Simulation::longest_now(const Lane& lane) {
  const Time longest = longest_of_kind(lane);
  return longest == 0 || roster_.full_counter(lane) != nullptr ? 0 : longest;
}

// A job that is over a limit, or that fits only by borrowing, holds nobody up.
int32_t Simulation::first_plannable() {
  if (queue_.empty()) return -1;
  return queue_.first([&](const Lane& lane) {
    return lane.fits_without_loans && roster_.full_counter(lane) == nullptr ? kNever : 0;
  });
}

int32_t Simulation::first_that_fits() {
  if (queue_.empty()) return -1;
  return first_within_limits(machine_->free(), policy_.shortest_first,
                             [&](const Lane& lane) { return longest_of_kind(lane); });
}

// A job that its reservation's end could kill goes elsewhere if it can.
bool Simulation::place(const Request& request) {
  if (request.access->reservations != 0 && request.reach == Reach::kOpenLoans) {
    Request safe = request;
    safe.reach = Reach::kOutlivingReservations;
    if (machine_->place(safe, now_, pieces_)) return true;
  }
  return machine_->place(request, now_, pieces_);
}

bool Simulation::try_start(int32_t job, Reach reach) {
  if (workload_.jobs[job].devices > machine_->free() || !place(request_of(job, reach))) return false;
  queue_.remove(job);
  begin(job, pieces_);
  return true;
}

void Simulation::backfill() {
  for (int32_t job = first_that_fits(); job >= 0; job = first_that_fits()) {
    if (!try_start(job)) fail("job {} was found to fit, and then did not", workload_.id(workload_.jobs[job]));
  }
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

// Where all wait for the blocked job, those with nodes that it has no right to keep an order of their own.
void Simulation::start_on_own_nodes() {
  if (blocked_ < 0 || (demands_.empty() && !zones_.has_reservations())) return;
  uint64_t guarantees = ~uint64_t{0};
  uint64_t reservations = zones_.active_reservations(now_);
  const auto of_kind = [&](const Lane& lane) {
    const Access& access = *roster_.owners[lane.owner].access;
    return (access.guarantees & guarantees) != 0 || (access.reservations & reservations) != 0 ? kNever : 0;
  };
  for (int32_t job = blocked_; job >= 0; job = first_within_limits(kAnySize, false, of_kind)) {
    if (job != blocked_ && try_start(job, Reach::kOwn)) continue;
    guarantees &= ~roster_.owner_of(job).access->guarantees;
    reservations &= ~roster_.owner_of(job).access->reservations;
  }
}

void Simulation::easy_pass() {
  blocked_ = start_in_order();
  if (!plans_.empty() && (plans_[0].job != blocked_ || freed_until_ > now_)) drop_plans();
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
  compress_plans();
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
  start_on_own_nodes();
  preempt_for_waiting_jobs();
  if (queue_.empty() || machine_->free() == 0) return;
  const Time cycle = policy_.interval == 0 ? now_ : origin_ + round_up(now_ - origin_, policy_.interval);
  if (cycle > now_) return wake_at(cycle);
  if (first_that_fits() >= 0) slurm_cycle();
}

// Plans from scratch, and forgets the plans afterwards. So it plans only what could keep a job from starting
// now.
void Simulation::slurm_cycle() {
  const auto is_within_limits = [&](const Lane& lane) { return roster_.full_counter(lane) == nullptr; };
  const std::vector<int32_t> jobs = queue_.leading(policy_.depth, is_within_limits);
  std::vector<int32_t> candidates(jobs.rbegin(), jobs.rend());
  uint64_t judged = 0;
  Time horizon = 0;
  // Room only shrinks in a cycle, so no job starts before an earlier one that asked for no more.
  std::vector<std::pair<Request, Time>> planned;
  for (const int32_t job : jobs) {
    if (std::exchange(judged, version_) != version_) {
      horizon = 0;
      std::erase_if(candidates, [&](int32_t other) {
        const Time longest =
            workload_.jobs[other].devices > machine_->free() ? 0 : longest_now(roster_.lane_of(other));
        const bool fits = longest >= duration(other);
        if (fits) horizon = std::max(horizon, longest);
        return !fits;
      });
    }
    if (candidates.empty()) break;
    if (candidates.back() == job) {
      candidates.pop_back();
      if (try_start(job)) continue;
    }
    if (!is_within_limits(roster_.lane_of(job))) continue;
    const Request request = request_of(job);
    const Time give_up = std::min(kNever, now_ + std::min(horizon, policy_.window));
    Time from = now_;
    for (const auto& [other, start] : planned) {
      if (start > from && asks_no_more(other, request)) from = start;
    }
    if (from >= give_up) continue;
    const Time start = make_plan(job, from, give_up) ? plans_.back().hold.start : give_up;
    if (start > from) planned.emplace_back(request, start);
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
  compress_plans();
  preempt_for_waiting_jobs();
  const auto gathering_time = [&](const Lane& lane) {
    return roster_.queues[roster_.owners[lane.owner].queue].reserve.value_or(policy_.reserve);
  };
  while (plans_.empty() && now_ >= reserve_changes_ && machine_->free() > 0) {
    const int32_t job = queue_.first([&](const Lane& lane) {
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
      start_on_own_nodes();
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
