#include "simulate/schedule/job_controller.h"

#include <utility>

#include "base/units.h"

namespace keel::sim {
namespace {

// A job is given up after so many failures in a row that left no checkpoint.
constexpr int32_t kMostFruitlessFailures = 100;

// Whether fewer racks could hold as many nodes.
bool spans_needless_racks(const Allocation& allocation, int32_t nodes_per_rack) {
  if (nodes_per_rack == 0 || allocation.size() < 2) return false;
  std::set<int32_t> racks;
  for (const NodeAllocation& part : allocation) racks.insert(part.node / nodes_per_rack);
  return std::ssize(racks) > ceil_div(std::ssize(allocation), nodes_per_rack);
}

}  // namespace

void JobController::enqueue(int32_t job) {
  pending_[job].since = state_.now;
  ++waiting_;
  guarantees_.change(job, 0, 1);
  state_.queue.add(job, state_.duration(job));
}

void JobController::close_wait(int32_t job) {
  const Time waited = state_.now - std::exchange(pending_[job].since, -1);
  state_.outcome.jobs[job].waited += waited;
  --waiting_;
  guarantees_.end_wait(job, waited);
}

// Counts a job that runs from `start` against its guarantees, limits and shares. A sign of -1 ends that.
void JobController::charge(int32_t job, Time start, int sign) {
  const Bucket& bucket = state_.table.bucket_of(job);
  guarantees_.change(job, sign, 0);
  state_.table.count_against_limits(bucket, sign);
  state_.shares.charge(state_.table.association_of(job).leaf, state_.workload.jobs[job], start, state_.now,
                       sign);
  state_.queue.reconsider(bucket.association);
}

void JobController::start(int32_t job, const Allocation& allocation) {
  JobResult& result = state_.outcome.jobs[job];
  const Association& association = state_.table.association_of(job);
  state_.queue.remove(job);
  close_wait(job);
  charge(job, state_.now, 1);
  if (result.start < 0) result.start = state_.now;
  last_start_ = state_.now;

  JobRun run = {.job = job,
                .is_preemptible = state_.table.queues[association.queue].preemptible,
                .expected_end = state_.now + state_.duration(job),
                .done_at = state_.now + state_.seconds_to_finish(job),
                .resumes_at = state_.now + state_.restart_seconds(job),
                .spares = state_.table.bucket_of(job).spares};
  result.lost[Loss::kRestarts] += run.resumes_at - state_.now;
  for (size_t i = 0;
       i < allocation.size() && (!state_.policy.guarantees.empty() || state_.zones.has_reservations()); ++i) {
    const int32_t zone = state_.machine->zone_of(allocation[i].node);
    run.killed_at = std::min(run.killed_at, state_.zones.kill_time(zone, state_.now));
    const int32_t guarantee = state_.zones.all()[zone].guarantee;
    if (guarantee >= 0 && has_bit(association.access->guarantees, guarantee)) {
      run.is_preemptible = false;
    } else if (guarantee >= 0) {
      run.borrowed |= uint64_t{1} << guarantee;
    }
  }
  if (spans_needless_racks(allocation, state_.site.nodes_per_rack)) ++state_.outcome.split_across_racks;
  runs_.open(std::move(run), allocation);
}

void JobController::close_run(int32_t number) {
  runs_.close(number);
  const JobRun& run = runs_[number];
  if (run.job < 0) return;
  plans_.note_end(run);
  charge(run.job, run.start, -1);
  state_.outcome.attempts.push_back({run.job, run.start, state_.now});
  if (state_.questions.placements) state_.outcome.placements.push_back(run.allocation);
}

// Of the run that was closed last.
void JobController::keep(int32_t job, Time work) {
  state_.outcome.jobs[job].kept += static_cast<int32_t>(work);
  state_.outcome.attempts.back().kept = work;
}

void JobController::settle(int32_t job, Fate fate) {
  state_.outcome.jobs[job].fate = fate;
  state_.outcome.jobs[job].end = state_.now;
  --unsettled_;
}

void JobController::finish(int32_t number) {
  close_run(number);
  const JobRun& run = runs_[number];
  if (run.job < 0) return;
  const bool is_done = run.done_at == state_.now;
  if (is_done) {
    JobResult& result = state_.outcome.jobs[run.job];
    const Time work = state_.table.entries[run.job].run - result.kept;
    result.lost[Loss::kCheckpoints] += state_.table.bucket_of(run.job).checkpoints.seconds_for(work) - work;
    keep(run.job, work);
  } else {
    keep_saved_work(run, Loss::kPreemption);
  }
  add_episode(run.job, {.from = run.start, .detail = is_done ? "to its end" : "until its reservation ended"});
  settle(run.job, is_done ? Fate::kDone : Fate::kKilledWithReservation);
}

// For a run that was cut short: keeps the work up to its last complete checkpoint, and returns it.
Time JobController::keep_saved_work(const JobRun& run, Loss cause) {
  const Checkpoints& checkpoints = state_.table.bucket_of(run.job).checkpoints;
  const Time working = run.progress(state_.now);
  const Time saves = checkpoints.completed_in(working);
  const Time saved = saves * checkpoints.interval;
  JobResult& result = state_.outcome.jobs[run.job];
  keep(run.job, saved);
  result.lost[Loss::kRestarts] -= std::max<Time>(0, run.resumes_at - state_.now);
  result.lost[Loss::kCheckpoints] += saves * checkpoints.save;
  result.lost[cause] += working - saved - saves * checkpoints.save;
  return saved;
}

void JobController::requeue(int32_t number, bool by_failure) {
  close_run(number);
  const JobRun& run = runs_[number];
  Pending& pending = pending_[run.job];
  const bool has_saved = keep_saved_work(run, by_failure ? Loss::kFailures : Loss::kPreemption) > 0;
  for (int32_t* count : {&pending.fruitless_failures, &pending.fruitless_runs})
    *count = has_saved ? 0 : *count + (by_failure ? 1 : 0);
  JobResult& result = state_.outcome.jobs[run.job];
  ++(by_failure ? result.failures : result.preemptions);
  add_episode(run.job,
              {.from = run.start, .detail = by_failure ? "until a node failed" : "until it was preempted"});
  // With the time to restart, its limit may no longer pass between reservations, or for a loan.
  if (std::max(pending.fruitless_failures, pending.fruitless_runs) >= kMostFruitlessFailures ||
      !state_.zones.ever_admits(plans_.request_of(run.job, Reach::kAllLoans), state_.now)) {
    settle(run.job, Fate::kGaveUp);
  } else {
    enqueue(run.job);
  }
}

// The job keeps its allocation, and goes back to its last copy in memory or else its last checkpoint. Unless
// the fault leaves the host, a spare takes the place of `node`.
void JobController::recover(int32_t number, const Faults::Fault& fault, int32_t node) {
  JobRun run = runs_[number];
  const auto place = std::ranges::find(run.allocation, node, &NodeAllocation::node);
  const bool is_spare = run.allocation.end() - place <= run.spares;
  const bool has_supervisor = place == run.allocation.begin();
  if (!fault.leaves_host) {
    *place = run.allocation.back();
    run.allocation.pop_back();
    --run.spares;
  }
  if (!is_spare) {
    const Checkpoints& checkpoints = state_.table.bucket_of(run.job).checkpoints;
    const FailureModel& model = state_.site.model;
    const bool has_copies = fault.leaves_host || (!fault.spoils_copies && !has_supervisor);
    const Time progress = run.progress(state_.now);
    Time redone = progress % (checkpoints.interval + checkpoints.save);
    if (has_copies) redone %= checkpoints.copy_every;
    const double seconds = has_copies ? model.memory_restart_seconds(!fault.leaves_host, /*step_seconds=*/0)
                                      : model.restart_seconds;
    const Time resumes_at =
        std::max<Time>(run.resumes_at, state_.now + std::llround(std::min<double>(seconds, kLongestRun)));
    const Time restart = resumes_at - std::max(run.resumes_at, state_.now);
    run.resumes_at = resumes_at;
    int32_t& fruitless = pending_[run.job].fruitless_failures;
    fruitless = progress - redone > run.resumes_from ? 0 : fruitless + 1;
    run.resumes_from = progress - redone;
    run.done_at += redone + restart;
    run.expected_end = std::max(run.expected_end, run.done_at);
    state_.outcome.jobs[run.job].lost[Loss::kFailures] += redone;
    state_.outcome.jobs[run.job].lost[Loss::kRestarts] += restart;
    ++state_.outcome.recoveries;
  }
  runs_.replace(number, std::move(run));
}

void JobController::fail_node(const Faults::Fault& fault) {
  const auto [failed, numbers] = runs_.find_failed(fault.device);
  const bool is_down_already = !numbers.empty() && runs_[numbers[0]].job < 0;
  if (is_down_already) return;
  ++state_.outcome.node_failures;
  // No promise survives a failure.
  plans_.drop_all();
  const bool stays =
      fault.leaves_host && !numbers.empty() && std::ranges::all_of(numbers, [&](int32_t number) {
        const int32_t job = runs_[number].job;
        return state_.table.bucket_of(job).checkpoints.copy_every < kNever &&
               pending_[job].fruitless_failures < kMostFruitlessFailures;
      });
  for (const int32_t number : numbers) {
    if (fault.leaves_host ? stays : runs_[number].spares > 0) {
      recover(number, fault, failed.node);
    } else {
      requeue(number, /*by_failure=*/true);
    }
  }
  if (!stays) runs_.open({.expected_end = fault.repaired, .done_at = fault.repaired}, {failed});
}

void JobController::abandon_waiting() {
  if (unsettled_ > 0) {
    state_.outcome.remarks.push_back(
        fmt::format("jobs that the policy leaves waiting for ever on an empty cluster: {}. Their waits count "
                    "only until the last job ends; --why gives a job's reason",
                    format_count(unsettled_)));
  }
  for (int32_t job = 0; unsettled_ > 0; ++job) {
    if (state_.outcome.jobs[job].fate != Fate::kWaiting) continue;
    close_wait(job);
    settle(job, state_.outcome.jobs[job].start < 0 ? Fate::kNeverStarted : Fate::kGaveUp);
  }
}

void JobController::add_episode(int32_t job, Episode episode) {
  if (std::ranges::count(state_.questions.stories, job) == 0) return;
  std::vector<Episode>& story = state_.outcome.stories[job];
  episode.to = state_.now;
  if (!story.empty() && story.back().reason != Reason::kNone) {
    story.back().to = episode.from;
    if (story.back().reason == episode.reason && story.back().detail == episode.detail) return;
  }
  story.push_back(std::move(episode));
}

}  // namespace keel::sim
