#include "supervise/training_loop.h"

#include <cmath>

#include "base/error.h"
#include "base/signals.h"
#include "base/system.h"

namespace keel {
namespace {

// Accelerators are alike to a few percent; processors are not, least of all where ranks take turns on them.
double straggling_ratio(const TrainingPlan& plan, const WorkerClient& workers) {
  if (!plan.device.is_cpu) return 1.25;
  return std::ranges::all_of(workers.facts(), &RankFacts::is_bound) ? 1.6 : 2.5;
}

EnergyUse energy_use(const TrainingPlan& plan, const WorkerClient& workers) {
  if (!plan.device.is_cpu) return {.gpus = std::ssize(workers.facts()), .gpu_name = plan.device.name};
  EnergyUse use;
  const std::string here = own_host();
  for (const RankFacts& rank : workers.facts()) {
    use.threads += rank.threads;
    if (is_same_host(rank.host, here)) use.local_threads += rank.threads;
  }
  return use;
}

}  // namespace

TrainingLoop::TrainingLoop(const TrainingPlan& plan, WorkerClient& workers, Journal& journal,
                           RunContext& context)
    : plan_(plan),
      workers_(workers),
      journal_(journal),
      context_(context),
      first_step_(step()),
      guard_(plan, workers, journal, context.doubted_step),
      stragglers_(Mesh(plan.recipe.parallel), plan.recipe.train.global_batch,
                  straggling_ratio(plan, workers)),
      checkpoints_(plan, workers, journal, context.save_times) {
  journal.show(plan, energy_use(plan, workers));
}

bool TrainingLoop::should_stop() const {
  // A save that is under way must end before the last can start.
  constexpr double kLeavingSeconds = 10;
  const double needed = 2.5 * context_.save_times.seconds + 2 * context_.step_seconds + kLeavingSeconds;
  if (context_.ends_at && unix_seconds() + needed > *context_.ends_at) request_stop(StopCause::kTimeLimit);
  return stop_requested();
}

void TrainingLoop::set_pace() {
  const double seconds = context_.step_seconds;
  HangLimits limits = seconds > 0 ? HangLimits::for_steps_of(seconds) : HangLimits();
  // The first step of new ranks also loads kernels and makes connections.
  if (step() == first_step_)
    limits.stuck_seconds = std::max(limits.stuck_seconds, HangLimits().stuck_seconds);
  if (const std::optional<double> given = plan_.recipe.recovery.hang_seconds)
    limits = {*given, *given, *given};
  workers_.expect(seconds, limits);
}

void TrainingLoop::run(int64_t last_step) {
  set_pace();
  try {
    progress_.emplace("training");
    validate_if_due();
    while (step() < last_step && (!context_.before_step || context_.before_step(workers_, step() + 1))) {
      if (should_stop()) throw Stopped("stopped");
      take_step(last_step);
      checkpoints_.poll();
      if (step() == last_step || checkpoints_.is_due(step())) save(step() < last_step);
      if (guard_.is_check_due()) guard_.check_ranks();
      validate_if_due();
    }
    progress_.reset();
    save(false);
    validate_export();
  } catch (const Stopped&) {
    progress_.reset();
    save(false);
    throw Stopped(fmt::format("stopped after step {} of {}; run the same command to continue", step(),
                              plan_.record.steps));
  }
}

void TrainingLoop::take_step(int64_t last_step) {
  const Stopwatch stepping;
  const StepResult result = guard_.take_step(context_.trace.wants_step());
  const double seconds = stepping.seconds();
  if (context_.trace.wants_step()) context_.trace.add(step(), result);
  // One step that was suspended must not blunt the watch for long.
  double& usual = context_.step_seconds;
  usual = usual == 0 ? seconds : std::lerp(usual, std::min(seconds, 3 * usual), 0.2);
  set_pace();
  journal_.expect(usual, checkpoints_.expected_interval_seconds(usual));

  const int64_t steps = plan_.record.steps;
  if (progress_) {
    progress_->update(static_cast<double>(step()) / static_cast<double>(steps),
                      fmt::format("step {}/{}  loss {:.4f}  {} tokens/s  {} left", step(), steps, result.loss,
                                  format_count(std::llround(static_cast<double>(result.tokens) / seconds)),
                                  format_seconds(usual * static_cast<double>(last_step - step()))),
                      step() == first_step_ + 1 || step() == last_step);
  }

  std::optional<Failure> slow = stragglers_.add(result.ranks);
  if (!slow || !slow->rank) return;
  slow->host = workers_.facts()[*slow->rank].host;
  slow->device = workers_.devices()[*slow->rank].address;
  slow->message.insert(0, workers_.name(*slow->rank) + " ");
  if (!context_.on_straggler(*slow)) return;
  save(false);
  slow->remedy = Remedy::kExclude;
  throw RankFailure(*slow);
}

void TrainingLoop::save(bool may_overlap) {
  if (!checkpoints_.has_saved(step())) {
    const Stopwatch checking;
    context_.before_save();
    guard_.check_ranks();
    checkpoints_.save(may_overlap, checking.seconds());
  }
  if (!may_overlap) checkpoints_.finish();
}

std::vector<SetScore> TrainingLoop::score(const std::string& what) {
  const int64_t seq_len = plan_.recipe.data.seq_len;
  std::vector<SetScore> scores;
  std::string line;
  for (const DocumentSet& set : plan_.data.validation) {
    scores.push_back(workers_.score(set, seq_len, plan_.record.micro_batch * seq_len, [&] {
      checkpoints_.poll();
      return should_stop();
    }));
    line += fmt::format("  {} {}", set.name, format_figure(to_json(scores.back()).at("perplexity"), 2));
  }
  note("{}: validation perplexity{}", what, line);
  return scores;
}

void TrainingLoop::validate_if_due() {
  const int64_t every = plan_.recipe.eval.every;
  const bool is_due =
      step() == plan_.first_step() || step() == plan_.record.steps || (every > 0 && step() % every == 0);
  if (!is_due || plan_.data.validation.empty() || journal_.validations().contains(step())) return;
  const Journal::Overhead validating(journal_, &Overheads::validating);
  journal_.add_validation(score(fmt::format("step {}", step())));
}

void TrainingLoop::validate_export() {
  // Only in 32 bits are the exported numbers those that were validated.
  if (step() < plan_.record.steps || plan_.data.validation.empty() || plan_.export_dtype == DType::kFloat32)
    return;
  const Journal::Overhead validating(journal_, &Overheads::validating);
  workers_.load_as_exported(open_step(RunFolder(plan_.recipe.out), step(), ModelFiles::kWeights),
                            plan_.export_dtype);
  const std::string dtype(dtype_name(plan_.export_dtype));
  journal_.add_export_validation(dtype, score("as exported in " + dtype));
}

}  // namespace keel
