#include "simulate/schedule/explainer.h"

namespace keel::sim {

std::string_view name_of(Fate fate) {
  constexpr std::array kNames = {"waiting",
                                 "done",
                                 "killed at the end of a reservation",
                                 "given up",
                                 "never started",
                                 "larger than the cluster",
                                 "larger than a limit",
                                 "longer than its queue allows",
                                 "shut out by guarantees or reservations",
                                 "no recorded start"};
  return kNames.at(static_cast<size_t>(fate));
}

std::string_view name_of(Reason reason) {
  constexpr std::array<std::string_view, kReasons> kNames = {
      "running",   "limit",       "busy", "nodes down", "fragmentation",
      "guarantee", "reservation", "held", "order",      "backfill cycle"};
  return kNames.at(static_cast<size_t>(reason));
}

std::string_view name_of(Loss loss) {
  constexpr std::array<std::string_view, kLosses.size()> kNames = {"failures", "preemption", "checkpoints",
                                                                   "restarts"};
  return kNames.at(static_cast<size_t>(loss));
}

Episode Explainer::why_waiting(int32_t job, int32_t blocked, bool with_detail) {
  const auto because = [&]<class... Args>(Reason reason, fmt::format_string<Args...> text, Args&&... args) {
    return Episode{state_.now, state_.now, reason,
                   with_detail ? fmt::format(text, std::forward<Args>(args)...) : ""};
  };
  const auto id = [&](int32_t other) { return state_.workload.id(state_.workload.jobs[other]); };
  const Bucket& bucket = state_.table.bucket_of(job);
  const auto fits = [&](Reach reach) {
    return state_.machine->could_fit(plans_.request_of(job, reach), state_.now);
  };
  const bool is_planned = std::ranges::count(plans_.all(), job, &BackfillPlans::Plan::job) > 0;
  if (const LimitCounter* full = is_planned ? nullptr : state_.table.blocking_limit(bucket))
    return because(Reason::kLimit, "no room under the limit {}", full->name);
  if (state_.machine->free() < bucket.shape.devices) {
    // Behind other jobs, it would not get the repaired devices either.
    if (state_.machine->free() + runs_.down_devices() >= bucket.shape.devices &&
        (is_planned || state_.queue.first_plannable() == job))
      return because(Reason::kNodesDown, "enough devices would be free but for repairs");
    return because(Reason::kBusy, "fewer than {} devices are free", bucket.shape.devices);
  }
  if (!fits(Reach::kEverywhere)) {
    return because(Reason::kFragmentation, "enough devices are free, but not {} on each of {} node(s)",
                   bucket.shape.width, bucket.shape.nodes);
  }
  if (!fits(Reach::kIgnoringReservations))
    return because(Reason::kGuarantee, "the free devices are guaranteed to others");
  if (!fits(Reach::kOpenLoans)) {
    size_t next = 0;
    const auto start = [&](size_t i) {
      return has_bit(state_.table.association_of(job).access->reservations, i)
                 ? kNever
                 : state_.zones.period(i, state_.now).from;
    };
    for (size_t i = 1; i < state_.policy.reservations.size(); ++i) next = start(i) < start(next) ? i : next;
    return because(Reason::kReservation, "its limit reaches into the reservation {}",
                   state_.policy.reservations[next].name);
  }
  const BackfillPlans::Plan* first = nullptr;
  for (const auto& plan : plans_.all()) {
    if (plan.job != job && (first == nullptr || plan.hold.start < first->hold.start)) first = &plan;
  }
  if (first != nullptr) {
    if (!is_planned && state_.machine->place(plans_.request_of(job), state_.now, allocation_))
      return because(Reason::kLimit, "its room under a limit is kept for job {}", id(first->job));
    return because(Reason::kHeld, "the free devices are held for job {}", id(first->job));
  }
  if (state_.policy.backfill == Backfill::kSlurm && state_.policy.interval > 0 &&
      (state_.now - state_.origin) % state_.policy.interval != 0) {
    return because(Reason::kCycle, "it fits, and backfill runs every {}s", state_.policy.interval);
  }
  if (blocked >= 0 && blocked != job) return because(Reason::kOrder, "job {} goes first", id(blocked));
  return because(Reason::kOrder, "other jobs go first");
}

}  // namespace keel::sim
