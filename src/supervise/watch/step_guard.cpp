#include "supervise/watch/step_guard.h"

#include <algorithm>

#include "base/console.h"

namespace keel {
namespace {

bool is_finite(const StepResult& result) { return std::isfinite(result.loss + result.grad_norm); }

std::string describe(const StepResult& result) {
  return fmt::format("a loss of {:.6g} and a gradient norm of {:.6g}", result.loss, result.grad_norm);
}

bool agree(double a, double b, double tolerance) {
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) <= tolerance * std::abs(b)
                                              : std::isfinite(a) == std::isfinite(b);
}

}  // namespace

StepRequest limits_after(const std::deque<Journal::Step>& recent) {
  // Wide enough for a rare source in a small batch, and for the noise of a run that has nearly converged.
  constexpr size_t kLeastSteps = 8;
  if (recent.size() < kLeastSteps) return {};
  const double loss = std::ranges::max(recent, {}, &Journal::Step::loss).loss;
  const double norm = std::ranges::max(recent, {}, &Journal::Step::grad_norm).grad_norm;
  return {.highest_loss = std::max(3 * loss, loss + 3), .highest_norm = 10 * std::max(norm, 1.0)};
}

std::vector<int64_t> outvoted_ranks(const ParallelRecipe& parallel, const std::vector<uint64_t>& checksums) {
  std::vector<int64_t> outvoted;
  for (int64_t first = 0; first < std::ssize(checksums); ++first) {
    const Mesh mesh(parallel, first);
    if (mesh.index(Axis::kData) > 0) continue;
    const std::vector<int64_t> members = mesh.members(Axis::kData);
    std::map<uint64_t, int64_t> votes;
    for (const int64_t rank : members) ++votes[checksums[rank]];
    std::ranges::copy_if(members, std::back_inserter(outvoted),
                         [&](int64_t rank) { return 2 * votes[checksums[rank]] <= std::ssize(members); });
  }
  return outvoted;
}

StepResult StepGuard::take_step(bool traced) {
  StepRequest request =
      plan_.recipe.recovery.skip_spikes ? limits_after(journal_.recent_steps()) : StepRequest();
  request.step = journal_.status().step + 1;
  request.traced = traced;
  Stopwatch stepping;
  StepResult result = workers_.take_step(request);
  double seconds = stepping.seconds();
  if (!result.is_within_limits) {
    if (examine(request, result)) {
      warn("step {} is skipped: its batch gives {}, twice over; `keel batches --from {}` shows it",
           request.step, describe(result), request.step);
    } else {
      stepping = {};
      result = workers_.take_step({.step = request.step, .traced = traced});
      seconds = stepping.seconds();
    }
  }
  journal_.add_step(result, seconds);
  return result;
}

bool StepGuard::examine(StepRequest request, const StepResult& first) {
  const Journal::Overhead checking(journal_, &Overheads::checking);
  const int64_t step = request.step;
  request.is_trial = true;
  compare_answers(step, first, workers_.take_step(request));
  run_checks();

  // Weights that are damaged or have diverged fail on any batch, also on one that was fine before.
  const std::deque<Journal::Step>& recent = journal_.recent_steps();
  request.step = recent.empty() ? std::min(step + 1, plan_.record.steps) : recent.back().step;
  // Nor are many batches in a row likely to be bad.
  constexpr int64_t kMostSkips = 8;
  const int64_t skips = step - 1 - (recent.empty() ? plan_.first_step() : recent.back().step);
  const bool is_the_batch =
      (is_finite(first) || skips < kMostSkips) && workers_.take_step(request).is_within_limits;
  // A batch that is merely unlike the others has the most to teach, and clipping bounds its effect.
  if (is_the_batch && is_finite(first)) return false;
  if (is_the_batch && plan_.recipe.recovery.skip_spikes) return true;

  constexpr int64_t kNearbySteps = 32;
  const bool has_recurred = doubted_step_ && step <= *doubted_step_ + kNearbySteps;
  if (!has_recurred && !is_the_batch) {
    doubted_step_ = step;
    throw RankFailure(
        {"spike",
         {},
         fmt::format("step {} gave {}, and other batches fail too, so the weights may be damaged", step,
                     describe(first))});
  }
  if (!is_finite(first)) {
    throw RankFailure({"diverged",
                       {},
                       fmt::format("training diverged at step {}, with {}. Nothing of it was saved; start a "
                                   "new run, or a branch from a "
                                   "checkpoint, with a lower optimizer.lr or more optimizer.warmup_steps",
                                   step, describe(first)),
                       Remedy::kStop});
  }
  warn("step {} gave {} again after going back, so the spike is the training's own, and the step is applied",
       step, describe(first));
  return false;
}

void StepGuard::compare_answers(int64_t step, const StepResult& first, const StepResult& second) {
  // An accelerator's first answer may have been summed in another order.
  const double tolerance = plan_.device.is_cpu || plan_.recipe.train.deterministic.value_or(false) ? 0 : 0.05;
  if (agree(first.loss, second.loss, tolerance) && agree(first.grad_norm, second.grad_norm, tolerance))
    return;
  Failure failure{.cause = "corruption",
                  .message = fmt::format("step {} gave {}, and when it was done again {}", step,
                                         describe(first), describe(second))};
  for (int64_t rank = 0; rank < std::ssize(first.ranks); ++rank) {
    if (!agree(first.ranks[rank].witness, second.ranks[rank].witness, tolerance))
      failure.suspects.push_back(rank);
  }
  if (failure.suspects.size() == 1) {
    failure.rank = std::exchange(failure.suspects, {}).front();
    failure.message += fmt::format("; the arithmetic of {} differed", workers_.name(*failure.rank));
  }
  workers_.blame(failure);
}

bool StepGuard::is_check_due() const {
  constexpr double kLongestGapSeconds = 600;
  return since_checked_.seconds() > kLongestGapSeconds;
}

void StepGuard::check_ranks() {
  const Journal::Overhead checking(journal_, &Overheads::checking);
  run_checks();
}

void StepGuard::run_checks() {
  since_checked_ = {};
  workers_.insist_on("known answer", journal_.status().step);
  if (plan_.recipe.parallel.data == 1) return;
  const std::vector<int64_t> outvoted = outvoted_ranks(plan_.recipe.parallel, workers_.replica_checksums());
  if (outvoted.size() == 1)
    workers_.blame({"corruption", outvoted.front(),
                    fmt::format("the weights of {} differ from those of its replicas",
                                workers_.name(outvoted.front()))});
  if (!outvoted.empty())
    workers_.blame({.cause = "corruption",
                    .message = "replicas of the weights differ, and no single rank is outvoted",
                    .suspects = outvoted});
}

}  // namespace keel
