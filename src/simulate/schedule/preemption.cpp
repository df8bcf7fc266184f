// Requeueing running jobs, for a job of a higher queue or for the owner of the devices that they borrowed.
#include "simulate/schedule/simulation.h"

namespace keel::sim {
namespace {

// After a search for victims has failed, jobs of that kind wait this long for the next.
constexpr Time kRetrySeconds = 60;

}  // namespace

bool Simulation::may_try_preempting(const Lane& lane) const {
  if (victims_.empty() || fits_[lane.kind].preempt_again > now_) return false;
  const Owner& owner = roster_.owners[lane.owner];
  const QueueRule& queue = roster_.queues[owner.queue];
  const bool outranks = queue.preemptive && std::get<0>(*victims_.begin()) < queue.priority;
  return (outranks || owner.access->guarantees != 0) &&
         machine_->free() + preemptible_devices_ >= lane.shape.devices;
}

bool Simulation::may_preempt(const Owner& owner, const Run& victim) const {
  if (now_ - victim.start < policy_.preempt_after) return false;
  if ((victim.borrowed & owner.access->guarantees) != 0) return true;
  const QueueRule& high = roster_.queues[owner.queue];
  const QueueRule& low = roster_.queue_of(victim.job);
  return high.preemptive && low.priority < high.priority &&
         (high.preempts.empty() || std::ranges::count(high.preempts, low.name) > 0);
}

// Fills chosen_ with runs whose devices would let the request fit, if nothing were held.
bool Simulation::find_victims(const Request& request, const Owner& owner) {
  chosen_.clear();
  machine_->start_count(request, now_);
  return std::ranges::any_of(victims_, [&](const Victim& victim) {
    const Run& run = runs_[std::get<2>(victim)];
    if (!may_preempt(owner, run)) return false;
    chosen_.push_back(std::get<2>(victim));
    return machine_->count(run.pieces);
  });
}

// Returns false.
bool Simulation::put_off_preempting(const Lane& lane) {
  preempt_again_ = fits_[lane.kind].preempt_again = now_ + kRetrySeconds;
  return false;
}

// For a job that is in the queue or has a plan.
bool Simulation::try_preempting(int32_t job) {
  const Lane& lane = roster_.lane_of(job);
  if (!may_try_preempting(lane)) return false;
  const Request request = request_of(job, Reach::kWithoutLoans);
  if (!find_victims(request, roster_.owner_of(job))) return put_off_preempting(lane);

  // Try it without the victims, and without its own plan or those of lower queues.
  const int64_t priority = roster_.queue_of(job).priority;
  const auto yields = [&](const Plan& plan) {
    return plan.job == job || roster_.queue_of(plan.job).priority < priority;
  };
  const auto set_yielding_holds = [&](int sign) {
    for (const Plan& plan : plans_) {
      if (yields(plan)) set_hold(plan.hold, sign);
    }
  };
  const auto occupy = [&](int32_t number, int sign) {
    machine_->occupy(runs_[number].pieces, runs_[number].expected_end, sign);
  };
  set_yielding_holds(-1);
  for (const int32_t number : chosen_) occupy(number, -1);
  const bool fits = machine_->place(request, now_, pieces_);
  std::vector<int32_t> evicted;
  if (fits) machine_->occupy(pieces_, now_ + request.duration, 1);
  for (auto number = chosen_.rbegin(); number != chosen_.rend(); ++number) {
    if (!fits || machine_->has_room(runs_[*number].pieces, now_, runs_[*number].expected_end)) {
      occupy(*number, 1);
    } else {
      evicted.push_back(*number);
    }
  }
  if (fits) machine_->occupy(pieces_, now_ + request.duration, -1);
  for (const int32_t number : evicted) occupy(number, 1);
  set_yielding_holds(1);
  ++version_;
  if (!fits) return put_off_preempting(lane);

  for (size_t i = plans_.size(); i-- > 0;) {
    if (yields(plans_[i])) drop_plan(i);
  }
  for (const int32_t number : evicted) interrupt(number, false);
  queue_.remove(job);
  begin(job, pieces_);
  if (!plans_.empty()) freed_until_ = kNever;
  return true;
}

void Simulation::preempt_for_waiting_jobs() {
  if (victims_.empty()) return;
  // A plan that is due needs no victim, and a success can drop other plans.
  for (size_t i = 0; i < plans_.size() && policy_.backfill != Backfill::kEasy;) {
    const bool needs_victims =
        plans_[i].hold.start > now_ && !machine_->could_fit(request_of(plans_[i].job), now_);
    i = needs_victims && try_preempting(plans_[i].job) ? 0 : i + 1;
  }
  // Jobs that fit without a victim are left to their turn.
  const auto of_kind = [&](const Lane& lane) {
    return may_try_preempting(lane) && !machine_->could_fit(request_of(lane, kNoLimit), now_) ? kNever : 0;
  };
  for (int32_t job = 0; (job = first_within_limits(kAnySize, false, of_kind)) >= 0;) {
    if (job == blocked_ || !try_preempting(job)) put_off_preempting(roster_.lane_of(job));
  }
}

}  // namespace keel::sim
