// Why a job is not running, asked after the scheduler has done all it will at one moment.
#include "simulate/schedule/simulation.h"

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

// The first obstacle of those in Reason that would stop the job by itself.
Episode Simulation::why_waiting(int32_t job, bool with_detail) {
  const auto because = [&]<class... Args>(Reason reason, fmt::format_string<Args...> text, Args&&... args) {
    return Episode{now_, now_, reason, with_detail ? fmt::format(text, std::forward<Args>(args)...) : ""};
  };
  const auto id = [&](int32_t other) { return workload_.id(workload_.jobs[other]); };
  const Lane& lane = roster_.lane_of(job);
  const auto fits = [&](Reach reach) { return machine_->could_fit(request_of(job, reach), now_); };
  const bool is_planned = std::ranges::count(plans_, job, &Plan::job) > 0;
  if (const Counter* full = is_planned ? nullptr : roster_.full_counter(lane))
    return because(Reason::kLimit, "no room under the limit {}", full->name);
  if (machine_->free() < lane.shape.devices) {
    // Behind other jobs, it would not get the repaired devices either.
    if (machine_->free() + down_devices_ >= lane.shape.devices && (is_planned || first_plannable() == job))
      return because(Reason::kNodesDown, "enough devices would be free but for repairs");
    return because(Reason::kBusy, "fewer than {} devices are free", lane.shape.devices);
  }
  if (!fits(Reach::kEverywhere)) {
    return because(Reason::kFragmentation, "enough devices are free, but not {} on each of {} node(s)",
                   lane.shape.width, lane.shape.nodes);
  }
  if (!fits(Reach::kIgnoringReservations))
    return because(Reason::kGuarantee, "the free devices are guaranteed to others");
  if (!fits(Reach::kOpenLoans)) {
    size_t next = 0;
    const auto start = [&](size_t i) {
      return has_bit(roster_.owner_of(job).access->reservations, i) ? kNever : zones_.period(i, now_).from;
    };
    for (size_t i = 1; i < policy_.reservations.size(); ++i) next = start(i) < start(next) ? i : next;
    return because(Reason::kReservation, "its limit reaches into the reservation {}",
                   policy_.reservations[next].name);
  }
  const Plan* first = nullptr;
  for (const Plan& plan : plans_) {
    if (plan.job != job && (first == nullptr || plan.hold.start < first->hold.start)) first = &plan;
  }
  if (first != nullptr) {
    if (!is_planned && machine_->place(request_of(job), now_, pieces_))
      return because(Reason::kLimit, "its room under a limit is kept for job {}", id(first->job));
    return because(Reason::kHeld, "the free devices are held for job {}", id(first->job));
  }
  if (policy_.backfill == Backfill::kSlurm && policy_.interval > 0 &&
      (now_ - origin_) % policy_.interval != 0) {
    return because(Reason::kCycle, "it fits, and backfill runs every {}s", policy_.interval);
  }
  if (blocked_ >= 0 && blocked_ != job) return because(Reason::kOrder, "job {} goes first", id(blocked_));
  return because(Reason::kOrder, "other jobs go first");
}

// Ends the job's last episode where this one begins, unless it is the same again.
void Simulation::tell(int32_t job, Episode episode) {
  if (std::ranges::count(questions_.stories, job) == 0) return;
  std::vector<Episode>& story = outcome_.stories[job];
  episode.to = now_;
  if (!story.empty() && story.back().reason != Reason::kNone) {
    story.back().to = episode.from;
    if (story.back().reason == episode.reason && story.back().detail == episode.detail) return;
  }
  story.push_back(std::move(episode));
}

void Simulation::answer_questions(int32_t first_arrival) {
  for (int32_t job = first_arrival; job < arrived_ && questions_.first_reasons; ++job) {
    if (pending_[job].since >= 0) outcome_.jobs[job].first_reason = why_waiting(job, false).reason;
  }
  for (const int32_t job : questions_.stories) {
    if (pending_[job].since >= 0) tell(job, why_waiting(job, true));
  }
}

}  // namespace keel::sim
