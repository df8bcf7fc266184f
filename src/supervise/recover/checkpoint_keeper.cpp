#include "supervise/recover/checkpoint_keeper.h"

#include <ranges>
#include <thread>

#include "base/console.h"
#include "base/error.h"
#include "hardware/failures.h"
#include "run/checkpoint.h"
#include "run/kept_files.h"

namespace keel {
namespace {

std::string find_damage(const RunFolder& run, int64_t step, const ModelSpec& spec, WorkerClient& workers) {
  try {
    const Checkpoint checkpoint(run.checkpoint(step));
    if (checkpoint.step() != step)
      refuse("{} holds step {}; give it its name back", run.checkpoint(step), checkpoint.step());
    for (const char* state : kCheckpointStates) checkpoint.check_complete(state, spec);
  } catch (const InputError& error) {
    if (is_from_newer_release(run.checkpoint(step))) throw;
    return error.what();
  }
  return workers.find_damage(run.checkpoint(step));
}

// The files are shared with the checkpoint for as long as that is kept.
void keep_snapshot(const RunFolder& run, int64_t step, int64_t tokens, const Path& checkpoint,
                   const Json& files) {
  StagedFolder folder(run.snapshot(step));
  Json weights = Json::array();
  for (const Json& entry : files) {
    if (entry.at("state") != kWeightState) continue;
    const std::string name = weights.emplace_back(entry).at("name");
    link_or_copy(checkpoint / name, folder.path() / name);
  }
  write_checkpoint_manifest(folder.path(), step, tokens, weights);
  folder.commit();
}

}  // namespace

SoundCheckpoint newest_sound_checkpoint(const RunFolder& run, const ModelSpec& spec, WorkerClient& workers) {
  SoundCheckpoint found;
  const std::vector<int64_t> steps = run.checkpoint_steps();
  for (const int64_t step : steps | std::views::reverse) {
    const std::string damage = find_damage(run, step, spec, workers);
    if (damage.empty()) return {step, found.damaged};
    warn("the checkpoint of step {} is damaged: {}", step, damage);
    found.damaged[step] = damage;
  }
  if (!steps.empty())
    refuse("no checkpoint in {} is sound; restore one, or remove them to start over", run.checkpoints());
  return found;
}

void set_damaged_aside(const RunFolder& run, const SoundCheckpoint& found, Journal& journal) {
  for (const auto& [step, damage] : found.damaged) {
    const Path aside = run.checkpoints() / ("damaged-" + run.checkpoint(step).filename().native());
    remove_folder_atomic(aside);
    fs::rename(run.checkpoint(step), aside);
    note("moved the damaged checkpoint to {}, which you may remove", aside);
    journal.add_event("damage", {{"step", step}, {"message", damage}});
  }
}

SaveTimes SaveTimes::guess(const TrainingPlan& plan) {
  constexpr double kBytesPerSecond = 300e6;
  const double seconds = static_cast<double>(plan.checkpoint_bytes()) /
                         static_cast<double>(Mesh(plan.recipe.parallel).ranks()) / kBytesPerSecond;
  return {seconds / 4, seconds};
}

double automatic_interval_seconds(const SaveTimes& times, double expected_failure_seconds) {
  // Saving takes under 2% of the time whatever the failures, and leaves the disks idle for half of it.
  constexpr double kLeastCosts = 60;
  const double floor = times.are_measured ? 1 : 5;
  return std::max({checkpoint_interval_seconds(expected_failure_seconds, times.cost_seconds),
                   kLeastCosts * times.cost_seconds, 2 * times.seconds, floor});
}

CheckpointKeeper::CheckpointKeeper(const TrainingPlan& plan, WorkerClient& workers, Journal& journal,
                                   SaveTimes& times)
    : plan_(plan),
      workers_(workers),
      journal_(journal),
      times_(times),
      run_(plan.recipe.out),
      begun_step_(journal.status().step) {
  run_.remove_leftovers();
}

CheckpointKeeper::~CheckpointKeeper() {
  if (!committed_.valid()) return;
  try {
    committed_.wait();
    poll();
  } catch (const std::exception& error) {
    warn("the checkpoint of step {} could not be finished: {}", begun_step_, error.what());
  }
}

bool CheckpointKeeper::is_snapshot(int64_t step) const {
  const int64_t every = plan_.recipe.checkpoint.snapshot_every;
  return every > 0 && step % every == 0;
}

double CheckpointKeeper::interval_seconds() const {
  // Until a run has lasted as long as its devices should, it has only its own record to go by.
  const double by_devices = FailureModel().mtbf_seconds(Mesh(plan_.recipe.parallel).ranks());
  const double by_record = journal_.wall_seconds() / static_cast<double>(journal_.status().restarts + 1);
  const double expected = plan_.recipe.recovery.failure_seconds.value_or(
      journal_.status().restarts > 2 ? by_record : std::min(by_devices, by_record));
  return plan_.recipe.checkpoint.every_seconds.value_or(automatic_interval_seconds(times_, expected));
}

bool CheckpointKeeper::is_due(int64_t step) const {
  if (is_snapshot(step)) return true;
  if (const auto steps = plan_.recipe.checkpoint.every_steps) return step % *steps == 0;
  return !folder_ && since_begun_.seconds() >= interval_seconds();
}

double CheckpointKeeper::expected_interval_seconds(double step_seconds) const {
  const auto steps = plan_.recipe.checkpoint.every_steps;
  return steps ? static_cast<double>(*steps) * step_seconds : std::max(interval_seconds(), step_seconds);
}

void CheckpointKeeper::save(bool may_overlap, double checking_seconds) {
  finish();
  const bool in_background = may_overlap && plan_.saves_in_background;
  since_begun_ = {};
  begun_step_ = journal_.status().step;
  tokens_ = journal_.tokens();
  skipped_steps_ = journal_.skipped_steps();
  folder_ = std::make_unique<StagedFolder>(run_.checkpoint(begun_step_));
  workers_.start_saving(folder_->path(), in_background);
  stalled_seconds_ = since_begun_.seconds();
  cost_seconds_ = checking_seconds;
  journal_.add_overhead(&Overheads::saving, stalled_seconds_);
  if (!in_background) finish();
}

void CheckpointKeeper::poll() {
  if (!folder_) return;
  if (!committed_.valid()) {
    if (!workers_.has_saved()) return;
    SaveCost cost;
    committed_ =
        std::async(std::launch::async, [this, texts = workers_.collect_save(cost)] { return commit(texts); });
    stalled_seconds_ += cost.stalled_seconds;
    // On the CPU, writing takes its time from computation.
    if (plan_.device.is_cpu) cost_seconds_ += cost.processor_seconds;
  }
  if (committed_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  times_.seconds = committed_.get();
  folder_.reset();
  const double cost = cost_seconds_ + stalled_seconds_;
  times_.cost_seconds = times_.are_measured ? std::lerp(times_.cost_seconds, cost, 0.3) : cost;
  times_.are_measured = true;
  journal_.add_event(
      "checkpoint",
      {{"step", begun_step_}, {"seconds", times_.seconds}, {"stalled_seconds", stalled_seconds_}});
  note("step {}: saved a checkpoint in {}", begun_step_, format_seconds(times_.seconds));
}

void CheckpointKeeper::finish() {
  for (poll(); folder_; poll()) {
    const Stopwatch waiting;
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(since_begun_.seconds() / 20, 1e-3, 1.0)));
    stalled_seconds_ += waiting.seconds();
    journal_.add_overhead(&Overheads::saving, waiting.seconds());
  }
}

// The ranks have read their files back, so older checkpoints may go.
double CheckpointKeeper::commit(const Json& texts) {
  Json files = Json::array();
  for (const Json& text : texts)
    std::ranges::move(Json::parse(text.get<std::string>()), std::back_inserter(files));
  journal_.sync();
  write_checkpoint_manifest(folder_->path(), begun_step_, tokens_, files, skipped_steps_);
  // First, as a run that goes on from the checkpoint never comes by this step again.
  if (is_snapshot(begun_step_)) keep_snapshot(run_, begun_step_, tokens_, folder_->path(), files);
  folder_->commit();
  const double seconds = since_begun_.seconds();
  try {
    remove_folder_atomic(run_.start());
    const std::vector<int64_t> steps = run_.checkpoint_steps();
    for (int64_t i = 0; i < std::ssize(steps) - plan_.recipe.checkpoint.keep; ++i)
      remove_folder_atomic(run_.checkpoint(steps[i]));
  } catch (const fs::filesystem_error& error) {
    warn("an old checkpoint stays until the next save: {}", error.what());
  }
  return seconds;
}

}  // namespace keel
