#include "supervise/supervisor.h"

#include "base/error.h"
#include "base/signals.h"
#include "base/system.h"
#include "data/data_recipe.h"
#include "hardware/failures.h"
#include "recipe/tables/parallel.h"
#include "recipe/tables/recovery.h"
#include "recipe/tables/train.h"
#include "run/checkpoint.h"
#include "run/going_on.h"
#include "supervise/machine_fit.h"
#include "supervise/record/peak_rate.h"
#include "supervise/record/run_contents.h"
#include "supervise/record/run_summary.h"
#include "supervise/submit/submit.h"

namespace keel {
namespace {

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

DeviceRequest device_request(const Recipe& recipe, bool has_gpus) {
  const TrainRecipe& train = *recipe.train;
  return {.device = train.device == "auto" && has_gpus ? "accelerator" : train.device,
          .kernels = train.kernels,
          .precision = train.precision,
          .deterministic = train.deterministic.value_or(false),
          .collectives = train.collectives};
}

Supervisor::Supervisor(TrainingPlan plan, HostPool& hosts, const TrainOptions& options,
                       std::unique_ptr<RunLock>& lock, Stopwatch since_start)
    : plan_(std::move(plan)),
      recipe_(plan_.recipe),
      earlier_(read_run_record(RunFolder(recipe_.out)).value_or(RunRecord())),
      run_(recipe_.out),
      hosts_(hosts),
      options_(options),
      lock_(lock),
      since_start_(since_start),
      recovery_(recipe_, hosts),
      context_{.trace = {run_.trace(), options.traced_steps},
               .save_times = SaveTimes::guess(plan_),
               .ends_at = end_of_job(recipe_, since_start),
               .on_straggler = [this](const Failure& failure) { return recovery_.handle_straggler(failure); },
               .on_wrong_product =
                   [this](const Failure& failure) { return recovery_.handle_wrong_product(failure); },
               .before_save = [this] { check_data_again(plan_); },
               .after_step = [this](double seconds) { prepare_for_failure(seconds); },
               .pause_hook = options.pause_hook} {}

std::string Supervisor::run() {
  try {
    train_with_restarts();
    release_hosts();
    if (journal_->status().step == plan_.record.steps) {
      const Journal::Overhead exporting(*journal_, &Overheads::exporting);
      export_final(plan_);
    }
    return conclude();
  } catch (const Stopped&) {
    close_journal("stopped");
    throw;
  } catch (const OutOfHosts& error) {
    if (!has_launched_ && !is_submitted_job()) throw InputError(error.what());
    close_journal("failed", error.what());
    throw;
  } catch (const InputError& error) {
    // Once the folder has changed, even bad input is a failure.
    if (!journal_) throw;
    give_up(error.what());
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

int64_t Supervisor::newest_step() const {
  const std::vector<int64_t> steps = run_.checkpoint_steps();
  return steps.empty() ? 0 : steps.back();
}

void Supervisor::release_hosts() {
  workers_.reset();
  standby_.drop();
  context_.copies.drop();
}

// For a run that an exception ends, which an error here must not replace.
void Supervisor::close_journal(const std::string& state, const std::string& reason) {
  release_hosts();
  if (!lock_) return;
  try {
    // Nothing has changed yet, so a finished run that was to go on is still finished.
    if (!journal_ && read_run_status(run_).state == "finished") return;
    if (!journal_) open_journal(false);
    journal_->end(state, reason);
    // The ranks may have begun a checkpoint that was never heard of.
    run_.remove_leftovers();
  } catch (const std::exception& error) {
    warn("the {} could not be recorded: {}", state == "stopped" ? "stop" : "failure", error.what());
  }
}

void Supervisor::give_up(const std::string& reason) {
  // Such as in the export, which no restart covers.
  if (journal_ && !journal_->status().ranks.empty()) recovery_.report_end(reason);
  close_journal("failed", reason);
  const int64_t step = newest_step();
  fail("{}{}", reason, step == 0 ? "" : fmt::format("\nThe checkpoint of step {} is kept", step));
}

void Supervisor::start_ranks() {
  const Placement& placement = placement_ = hosts_.place();
  has_launched_ = true;
  const Mesh mesh(placement.layout);
  static_cast<Layout&>(edit(plan_.recipe.parallel)) = placement.layout;
  if (std::exchange(plan_.record.layout, mesh.describe()) != mesh.describe()) {
    plan_.record.micro_batch = 0;
    // A copy is the ranks' buffers as they are.
    context_.copies.drop();
  }
  workers_ = standby_.take(placement);
  if (!workers_)
    workers_ =
        std::make_unique<WorkerClient>(mesh.ranks(), placement.hosts, recipe_.train->threads.value_or(0));
  WorkerClient& workers = *workers_;
  const std::vector<RankFacts>& ranks = workers.facts();
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].host != ranks[rank - rank % hosts_.group()].host)
      fail("a tensor group was spread over two hosts; name the hosts with --hosts");
  }
  if (const auto crowded = std::ranges::find(ranks, false, &RankFacts::is_bound);
      crowded != ranks.end() && !journal_) {
    warn("{} has fewer CPUs than its ranks have threads, so they will take turns", crowded->host);
  }
  const DeviceRequest device = device_request(plan_.recipe, is_gpu_job(recipe_));
  plan_.use_device(workers.open_devices(device, journal_ != nullptr).front());
  if (awaits_memory() && !has_memory(plan_, ranks, workers.devices()))
    throw RankFailure({.cause = "out_of_memory"});
  // A layout that has fitted stays as it is, so that a restart changes no bit.
  if (!journal_ || plan_.record.micro_batch == 0) fit_memory(plan_, ranks, workers.devices());
  if (!journal_) fit_disk(plan_);

  workers.require_checks(CheckSuite::kQuick);
  workers.join(mesh.layout());
  if (mesh.ranks() > 1) workers.require_checks(CheckSuite::kCollectives);
}

ModelSource Supervisor::checked_start(int64_t saved_step, bool is_restart) {
  check_data_again(plan_);
  if (saved_step == 0) {
    if (is_restart) check_model_again(plan_);
    return plan_.source;
  }
  // Until the folder is set up, its record of a LoRA's base may have a path that the recipe has corrected.
  return journal_ ? open_step(run_, saved_step, ModelFiles::kWeights)
                  : at_checkpoint(plan_.source, run_.checkpoint(saved_step));
}

void Supervisor::attempt() {
  const bool is_restart = has_launched_;
  start_ranks();
  WorkerClient& workers = *workers_;
  MemoryCopies& copies = context_.copies;
  const bool has_spares = !hosts_.spares().empty();
  copies.place(plan_, placement_.hosts, has_spares, workers);
  const int64_t copied_step = copies.gather(newest_step());
  const int64_t hosts = std::max<int64_t>(std::ssize(placement_.hosts), 1);
  context_.save_times.failure_share = copies.is_on() ? 1 - FailureModel().memory_share(hosts, has_spares) : 1;
  if (newest_step() > 0 || copied_step > 0) check_frozen_weights(run_, plan_.spec, workers);
  const SoundCheckpoint found =
      copied_step > 0 ? SoundCheckpoint{newest_step()} : newest_sound_checkpoint(run_, plan_.spec, workers);
  const ModelSource start = checked_start(found.step, is_restart);
  if (found.step == 0 && copied_step == 0 && plan_.record.parent) {
    if (const std::string damage = workers.find_damage(start.checkpoint.value_or("")); !damage.empty())
      refuse("{}", damage);
  }
  StartTraining request{.recipe_text = plan_.recipe.text,
                        .recipe_file = plan_.recipe.file,
                        .overrides = plan_.recipe.overrides,
                        .recompute = plan_.recipe.train->recompute,
                        .model = start,
                        .resumes = found.step > 0 || plan_.record.parent,
                        .data = plan_.data,
                        .start = plan_.record.start.value(),
                        .micro_batch = plan_.record.micro_batch,
                        .run = run_.path()};
  const auto start_training = [&] {
    workers.ask_each([&](int64_t rank) {
      if (copied_step > 0) request.from_memory = copies.orders(rank);
      return request;
    });
  };
  start_training();
  throw_if_stop_requested();
  begin(found, copied_step, start);
  if (recipe_.data->has_pairs()) prepare_reference(start_training);
  TrainingLoop(plan_, workers, *journal_, context_, std::max(found.step, plan_.first_step()))
      .run(std::min(options_.stop_after.value_or(INT64_MAX), plan_.record.steps));
}

void Supervisor::prepare_reference(const std::function<void()>& start_training) {
  const Journal::Overhead starting(*journal_, &Overheads::starting);
  PairScorer& pairs = context_.pairs.value();
  if (pairs.lacks_references()) {
    const bool has_changed = started_at_ > plan_.first_step();
    if (has_changed) workers_->ask(LoadModel{pairs.open_reference_model()});
    pairs.score_references(*workers_, [this] { return context_.should_stop(); });
    if (has_changed) start_training();
  }
  workers_->ask(pairs.request());
}

void Supervisor::open_journal(bool starts_over) {
  if (starts_over && !last_json_line(run_.metrics()).is_null())
    warn("the run has no checkpoint, so it starts over");
  journal_ = std::make_unique<Journal>(run_, plan_.record.steps, lock_->token(), since_start_);
  recovery_.record_in(*journal_);
}

void Supervisor::begin(const SoundCheckpoint& found, int64_t copied_step, const ModelSource& start) {
  const bool is_first = !journal_;
  const bool starts_over = is_first && found.step == 0;
  const bool resumes = start.checkpoint && (found.step > 0 || plan_.record.parent);
  std::optional<int64_t> tokens;
  if (copied_step == 0) tokens = resumes ? Checkpoint(*start.checkpoint).tokens() : 0;
  if (!lock_) {
    fs::create_directories(run_.path());
    lock_ = std::make_unique<RunLock>(run_);
    if (run_.holds_run()) refuse("another keel train has just used {}; run this command again", run_.path());
    watch_stop_file(run_.stop_request());
  }
  const bool lengthens = is_first && plan_.is_lengthened;
  if (is_first && recipe_.data->has_pairs()) {
    // The folder stays as it is if the reference model is needed, and gone.
    const PairScorer& pairs = context_.pairs.emplace(plan_);
    if (found.step > 0 && pairs.lacks_references()) pairs.open_reference_model();
  }
  if (lengthens) make_way_for_longer_run(run_, earlier_.steps, plan_.mixture_table);
  // First of all, as it marks the folder as a run's.
  write_run_record(run_, plan_.record);
  if (is_first) {
    open_journal(starts_over);
    set_up_folder(plan_, starts_over);
  }
  const Path log = next_log(run_);
  copy_notes_to(log);
  workers_->log_to(log);
  if (is_first) print_note(describe_plan(plan_));
  set_damaged_aside(run_, found, *journal_);

  const RunRecord& record = plan_.record;
  if (copied_step > 0) note("continuing from the copy in memory of step {}", copied_step);
  if (found.step > 0 && copied_step == 0) note("continuing from the checkpoint of step {}", found.step);
  if (found.step > 0 && is_first && !earlier_.device.empty() &&
      std::tie(earlier_.layout, earlier_.micro_batch, earlier_.device) !=
          std::tie(record.layout, record.micro_batch, record.device)) {
    note("the run was on {} ({}) with micro-batches of {}, so from here its last bits will differ",
         earlier_.layout, earlier_.device, earlier_.micro_batch);
  }
  if (starts_over && record.parent)
    note("branching from step {} of {}", record.parent->step, record.parent->run);
  if (starts_over && !record.parent && start.checkpoint)
    note("starting from that checkpoint's weights, with a fresh optimizer");

  std::vector<RankStatus> ranks;
  Json details = {{"layout", record.layout},
                  {"hosts", Json::array()},
                  {"device", record.device},
                  {"micro_batch", record.micro_batch}};
  for (const RankFacts& rank : workers_->facts()) {
    details["planned_tensor_bytes"].push_back(std::llround(plan_.memory[ranks.size()].bytes()));
    if (rank.local_rank == 0) details["hosts"].push_back(rank.host);
    ranks.push_back({std::ssize(ranks), rank.host, rank.pid});
  }
  const double peak = peak_flops(plan_.device, plan_.device.precision) * static_cast<double>(ranks.size());
  if (record.parent) details["parent"] = {{"run", record.parent->run}, {"step", record.parent->step}};
  if (lengthens && !starts_over && record.steps > earlier_.steps) details["lengthened_from"] = earlier_.steps;
  if (!is_first || found.step > 0) details["restored_from"] = copied_step > 0 ? "memory" : "disk";
  started_at_ = std::max({found.step, copied_step, plan_.first_step()});
  journal_->begin(started_at_, tokens, starts_over, std::move(ranks),
                  training_flops_per_token(plan_.spec, recipe_.seq_len()), peak);
  details["wall_seconds"] = journal_->status().wall_seconds;
  journal_->add_event("start", details);
  journal_->show(plan_, energy_use(plan_, *workers_));
}

std::string Supervisor::conclude() {
  const int64_t step = journal_->status().step;
  const bool finished = step == plan_.record.steps;
  journal_->end(finished ? "finished" : "stopped");
  const std::string summary =
      run_summary(run_, step, finished ? std::optional(plan_.export_dtype) : std::nullopt);
  if (!finished)
    return fmt::format("{}Stopped after step {} of {}. Without --stop-after the run continues.", summary,
                       step, plan_.record.steps);
  return fmt::format("{}Trained on {} tokens in {}. The model is in {}{}", summary,
                     format_count(journal_->tokens()), format_seconds(journal_->status().wall_seconds),
                     run_.final_model(),
                     plan_.spec.adapter ? fmt::format(", and its adapter in {}", run_.adapter()) : "");
}

}  // namespace keel
