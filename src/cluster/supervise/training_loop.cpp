#include "cluster/supervise/training_loop.h"

#include <cmath>

#include "core/base/error.h"
#include "core/base/signals.h"
#include "core/base/table.h"
#include "core/weights/export.h"

namespace keel {

TrainingLoop::TrainingLoop(const TrainingPlan& plan, WorkerClient& worker, Journal& journal, TraceFile trace)
    : plan_(plan),
      worker_(worker),
      journal_(journal),
      trace_(std::move(trace)),
      run_(plan.recipe.out),
      checkpoints_(run_, plan.recipe.checkpoint, step(), plan.checkpoint_bytes()) {}

bool TrainingLoop::should_stop() const { return stop_requested() || fs::exists(run_.stop_request()); }

void TrainingLoop::run(int64_t last_step) {
  try {
    progress_.emplace("training");
    validate_if_due();
    while (step() < last_step) {
      if (should_stop()) throw Stopped("stopped");
      take_step(last_step);
      if (step() == last_step || checkpoints_.is_due(step())) save();
      validate_if_due();
    }
    progress_.reset();
    if (step() == plan_.record.steps) finish();
  } catch (const Stopped&) {
    progress_.reset();
    save();
    throw Stopped(fmt::format("stopped after step {} of {}; run the same command to continue", step(),
                              plan_.record.steps));
  }
}

void TrainingLoop::take_step(int64_t last_step) {
  const Stopwatch stepping;
  const StepResult result = worker_.take_step(step() + 1, trace_.wants_step());
  const double seconds = stepping.seconds();
  if (!std::isfinite(result.loss) || !std::isfinite(result.grad_norm)) {
    fail(
        "training diverged at step {}: the loss is {} and the gradient norm {}. Nothing of it was saved; "
        "start a new "
        "run with a lower optimizer.lr or more optimizer.warmup_steps",
        step() + 1, result.loss, result.grad_norm);
  }
  journal_.add_step(result, seconds);
  if (trace_.wants_step()) trace_.add(step(), result);

  const bool is_first = step_seconds_ == 0;
  step_seconds_ = is_first ? seconds : std::lerp(step_seconds_, seconds, 0.2);
  const int64_t steps = plan_.record.steps;
  if (!progress_) return;
  progress_->update(static_cast<double>(step()) / static_cast<double>(steps),
                    fmt::format("step {}/{}  loss {:.4f}  {} tokens/s  {} left", step(), steps, result.loss,
                                format_count(std::llround(static_cast<double>(result.tokens) / seconds)),
                                format_seconds(step_seconds_ * static_cast<double>(last_step - step()))),
                    is_first || step() == last_step);
}

void TrainingLoop::save() {
  if (step() == checkpoints_.saved_step()) return;
  journal_.sync();
  const double seconds =
      checkpoints_.save(step(), journal_.tokens(), [&](const Path& folder) { return worker_.save(folder); });
  journal_.add_event("checkpoint", {{"seconds", seconds}});
  note("step {}: saved a checkpoint in {}", step(), format_seconds(seconds));
}

void TrainingLoop::validate_if_due() {
  const int64_t every = plan_.recipe.eval.every;
  const bool is_due = step() == 0 || step() == plan_.record.steps || (every > 0 && step() % every == 0);
  if (!is_due || plan_.data.validation.empty() || journal_.validations().contains(step())) return;

  const int64_t seq_len = plan_.recipe.data.seq_len;
  std::vector<SetScore> scores;
  std::string line;
  for (const DocumentSet& set : plan_.data.validation) {
    scores.push_back(
        worker_.score(set, seq_len, plan_.record.micro_batch * seq_len, [&] { return should_stop(); }));
    line += fmt::format("  {} {}", set.name, format_figure(to_json(scores.back()).at("perplexity"), 2));
  }
  journal_.add_validation(scores);
  note("step {}: validation perplexity{}", step(), line);
}

void TrainingLoop::finish() {
  export_model(run_.model_files(), *Checkpoint(run_.checkpoint(step())).open(kWeightState),
               {plan_.export_dtype}, run_.final_model());
}

std::string validation_summary(const Validations& validations) {
  if (validations.size() < 2) return {};
  const auto& [first_step, first] = *validations.begin();
  const auto& [last_step, last] = *validations.rbegin();
  std::vector<std::vector<std::string>> rows = {{"validation", "tokens",
                                                 fmt::format("perplexity at step {}", first_step),
                                                 fmt::format("at step {}", last_step), "change"}};
  for (const Json& after : last) {
    Json before;
    for (const Json& source : first) {
      if (source.at("name") == after.at("name")) before = source.at("perplexity");
    }
    const Json& now = after.at("perplexity");
    rows.push_back({after.at("name"), format_count(after.at("tokens")), format_figure(before, 2),
                    format_figure(now, 2),
                    before.is_number() && now.is_number()
                        ? fmt::format("{:+.1f}%", 100 * (now.get<double>() / before.get<double>() - 1))
                        : "-"});
  }
  return format_table(rows) + "\n\n";
}

}  // namespace keel
