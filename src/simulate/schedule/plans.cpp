// Promises to jobs that cannot start yet.
#include <utility>

#include "simulate/schedule/simulation.h"

namespace keel::sim {

void Simulation::set_hold(const Hold& hold, int sign) {
  machine_->hold(hold, sign);
  ++version_;
}

// Takes a job out of the queue and counts it against its limits, or with a sign of -1 undoes that. Under EASY
// it stays, so that it competes with new jobs for the one plan, and Slurm's plans last for one cycle.
void Simulation::set_aside(int32_t job, int sign) {
  if (policy_.backfill == Backfill::kEasy || policy_.backfill == Backfill::kSlurm) return;
  sign > 0 ? queue_.remove(job) : queue_.add(job, duration(job));
  roster_.count_against_limits(roster_.lane_of(job), sign);
  if (policy_.backfill != Backfill::kReserve) return;
  shares_.reserve(roster_.owner_of(job).leaf, sign * workload_.jobs[job].slots, now_);
  queue_.reconsider(roster_.lane_of(job).owner);
}

bool Simulation::make_plan(int32_t job, Time from, Time give_up) {
  Hold hold = machine_->plan(request_of(job, Reach::kWithoutLoans), std::max(from, now_), give_up);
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

void Simulation::note_freed(const Pieces& pieces, Time until) {
  freed_until_ = std::max(freed_until_, until);
  freed_.insert(freed_.end(), pieces.begin(), pieces.end());
}

// Moves each plan in turn as far forward as the others allow. None ever moves back.
void Simulation::compress_plans() {
  Time freed_until = std::exchange(freed_until_, 0);
  const auto earlier = std::ssize(freed_);
  for (Plan& plan : plans_) {
    const Time give_up = std::min(plan.hold.start, freed_until);
    if (give_up <= now_ || (freed_until < kNever && !machine_->may_advance(plan.hold, freed_, now_)))
      continue;
    const Request request = request_of(plan.job, Reach::kWithoutLoans);
    // Lifting a wide hold is costly, and needless if the new place would end before it.
    const bool is_in_the_way = give_up + request.duration > plan.hold.start;
    if (is_in_the_way) set_hold(plan.hold, -1);
    Hold hold = machine_->plan(request, now_, give_up);
    const bool moves = hold.start < kNever;
    if (moves && !is_in_the_way) set_hold(plan.hold, -1);
    if (moves && plans_.size() > 1) note_freed(plan.hold.pieces, plan.hold.end);
    if (moves) plan.hold = std::move(hold);
    if (moves || is_in_the_way) set_hold(plan.hold, 1);
    freed_until = std::max(freed_until, freed_until_);
  }
  freed_.erase(freed_.begin(), freed_.begin() + earlier);
}

void Simulation::drop_plan(size_t index) {
  set_hold(plans_[index].hold, -1);
  set_aside(plans_[index].job, -1);
  plans_.erase(plans_.begin() + static_cast<std::ptrdiff_t>(index));
}

void Simulation::drop_plans() {
  while (!plans_.empty()) drop_plan(plans_.size() - 1);
  freed_until_ = 0;
  freed_.clear();
}

bool Simulation::try_start_planned(size_t index) {
  const int32_t job = plans_[index].job;
  Request request = request_of(job);
  if (request.shape.devices > machine_->free() || !machine_->could_fit(request, now_)) return false;
  const Time planned = plans_[index].hold.start;
  request.may_backfill |= planned == now_;
  set_hold(plans_[index].hold, -1);
  const bool fits = place(request);
  set_hold(plans_[index].hold, 1);
  if (!fits) return false;
  if (planned > now_ && plans_.size() > 1) note_freed(plans_[index].hold.pieces, plans_[index].hold.end);
  drop_plan(index);
  queue_.remove(job);
  begin(job, pieces_);
  return true;
}

}  // namespace keel::sim
