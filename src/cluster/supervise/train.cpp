#include "cluster/supervise/train.h"

#include <algorithm>
#include <thread>

#include "cluster/supervise/machine_fit.h"
#include "cluster/supervise/training_loop.h"
#include "core/base/error.h"
#include "core/base/signals.h"
#include "core/base/staged_folder.h"
#include "core/base/system.h"
#include "core/weights/export.h"

namespace keel {
namespace {

FileLock lock_run(const RunFolder& run) {
  std::optional<FileLock> lock = FileLock::try_acquire(run.lock());
  if (!lock)
    refuse("another keel train is using {}; watch it with `keel status`, or end it with `keel stop`",
           run.path());
  fs::remove(run.stop_request());
  return std::move(*lock);
}

// Whether final/ is there as the recipe asks for it, or as near as it can be without the last checkpoint.
bool is_finished(const TrainingPlan& plan, const RunFolder& run) {
  const Path config = run.final_model() / "config.json";
  if (read_run_status(run).state != "finished" || !fs::exists(config)) return false;
  if (read_json_object(config).value("dtype", Json()) == dtype_name(plan.export_dtype)) return true;
  if (fs::exists(run.checkpoint(plan.record.steps))) return false;
  warn("the last checkpoint is gone, so {} keeps its dtype; `keel export` can convert it", run.final_model());
  return true;
}

void set_up_folder(const TrainingPlan& plan, const RunFolder& run, bool starts_over) {
  write_run_record(run, plan.record);
  remove_staged_leftovers(run.path());
  if (plan.source.folder != run.model_files() && (starts_over || !fs::exists(run.model_files()))) {
    StagedFolder files(run.model_files());
    copy_model_files(plan.source.folder, files.path());
    files.commit();
  }
  if (starts_over) remove_folder_atomic(run.validation());
  if (!plan.data.validation.empty()) {
    fs::create_directories(run.validation());
    write_validation_files(plan.data, run.validation());
  }
  fs::create_directories(run.checkpoints());
  fs::create_directories(run.logs());
}

Path new_log(const RunFolder& run) {
  for (int attempt = 1;; ++attempt) {
    Path log = run.logs() / fmt::format("attempt-{:03}.log", attempt);
    if (!fs::exists(log)) return log;
  }
}

void record_failure(Journal& journal, const std::exception& error) {
  Json event = {{"cause", "error"}, {"rank", nullptr}, {"host", host_name()}, {"message", error.what()}};
  if (const auto* failure = dynamic_cast<const RankFailure*>(&error)) {
    event.update({{"cause", failure->is_crash ? "crash" : "error"},
                  {"rank", failure->rank},
                  {"host", journal.status().ranks.at(failure->rank).host}});
  }
  try {
    journal.add_event("failure", event);
    journal.end("failed", error.what());
  } catch (const std::exception& second) {
    warn("the failure could not be recorded: {}", second.what());
  }
}

// Starts the ranks, and settles what depends on their machines. A dry run asks one worker here, for the kind
// of device.
std::unique_ptr<WorkerClient> start_ranks(TrainingPlan& plan, const std::vector<Host>& hosts, bool dry_run) {
  const TrainRecipe& train = plan.recipe.train;
  const Mesh mesh(plan.recipe.parallel);
  auto workers = std::make_unique<WorkerClient>(
      dry_run ? 1 : mesh.ranks(), dry_run ? std::vector<Host>() : hosts, train.threads.value_or(0));
  plan.device = workers->open_device({.device = train.device,
                                      .kernels = train.kernels,
                                      .precision = train.precision,
                                      .deterministic = train.deterministic.value_or(false)});
  std::vector<RankFacts> ranks = workers->ranks();
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].host == ranks[rank - rank % mesh.size(Axis::kTensor)].host) continue;
    fail("mpirun spread a tensor group over two hosts; name the hosts with --hosts");
  }
  if (const auto crowded = std::ranges::find(ranks, false, &RankFacts::is_bound); crowded != ranks.end()) {
    warn("{} has fewer processors than its ranks have threads, so they will take turns", crowded->host);
  }
  if (dry_run) ranks.assign(hosts.empty() ? mesh.ranks() : 0, RankFacts(ranks.front()));
  fit_memory(plan, plan.device.is_cpu ? ranks : std::vector<RankFacts>());
  fit_disk(plan);
  return workers;
}

std::string supervise(const TrainingPlan& plan, WorkerClient& worker, Journal& journal,
                      const TrainOptions& options) {
  const RunFolder run(plan.recipe.out);
  try {
    TrainingLoop(plan, worker, journal, {run.trace(), options.traced_steps})
        .run(std::min(options.stop_after.value_or(INT64_MAX), plan.record.steps));
  } catch (const Stopped&) {
    journal.add_event("stop");
    journal.end("stopped");
    throw;
  } catch (const std::exception& error) {
    record_failure(journal, error);
    // The folder has changed by now, so even bad input is a failure.
    const std::vector<int64_t> saved = run.checkpoint_steps();
    fail("{}{}", error.what(),
         saved.empty()
             ? ""
             : fmt::format("\nThe checkpoint of step {} is kept; the same command continues from it",
                           saved.back()));
  }

  const int64_t step = journal.status().step;
  const bool finished = step == plan.record.steps;
  journal.add_event(finished ? "finish" : "stop");
  journal.end(finished ? "finished" : "stopped");
  const std::string summary = validation_summary(journal.validations());
  if (!finished)
    return fmt::format("{}Stopped after step {} of {}. Without --stop-after the run continues.", summary,
                       step, plan.record.steps);
  return fmt::format("{}Trained on {} tokens in {}. The model is in {}", summary,
                     format_count(journal.tokens()), format_seconds(journal.status().wall_seconds),
                     run.final_model());
}

}  // namespace

std::string train(const Recipe& recipe, const TrainOptions& options) {
  const Stopwatch since_start;
  const RunFolder run(recipe.out);
  run.check_free();
  std::optional<FileLock> lock;
  if (run.holds_run() && !options.dry_run) lock = lock_run(run);

  const std::vector<Host> hosts =
      options.hosts ? place_ranks(read_hosts(*options.hosts), Mesh(recipe.parallel)) : std::vector<Host>();
  TrainingPlan plan = plan_training(recipe, options.dry_run);
  if (!options.dry_run && is_finished(plan, run)) {
    return fmt::format("{}The run has finished already. The model is in {}",
                       validation_summary(read_validations(run, plan.record.steps)), run.final_model());
  }
  const std::unique_ptr<WorkerClient> workers = start_ranks(plan, hosts, options.dry_run);
  if (options.dry_run) return describe_plan(plan);

  const int64_t step = newest_sound_checkpoint(run, plan.spec);
  const ModelSource start =
      step > 0 ? ModelSource{.folder = plan.source.folder, .checkpoint = run.checkpoint(step)} : plan.source;
  workers->start_training(recipe, start, step > 0, plan.data, plan.record.micro_batch);
  throw_if_stop_requested();

  if (!lock) {
    fs::create_directories(run.path());
    lock = lock_run(run);
    if (run.holds_run()) refuse("another keel train has just used {}; run this command again", run.path());
  }
  set_up_folder(plan, run, step == 0);
  const Path log = new_log(run);
  copy_notes_to(log);
  workers->log_to(log);
  print_note(describe_plan(plan));
  if (step > 0) note("continuing from the checkpoint of step {}", step);
  if (step == 0 && start.checkpoint) note("starting from that checkpoint's weights, with a fresh optimizer");

  std::vector<RankStatus> ranks;
  std::vector<int64_t> planned_bytes;
  std::vector<std::string> host_names;
  for (const RankFacts& rank : workers->ranks()) {
    planned_bytes.push_back(plan.memory[ranks.size()].total_bytes());
    if (rank.local_rank == 0) host_names.push_back(rank.host);
    ranks.push_back({std::ssize(ranks), rank.host, rank.pid});
  }
  Journal journal(run, step, step > 0 ? Checkpoint(run.checkpoint(step)).tokens() : 0, plan.record.steps,
                  ranks, since_start);
  journal.add_event("start", {{"layout", plan.record.layout},
                              {"hosts", host_names},
                              {"device", plan.device.description},
                              {"micro_batch", plan.record.micro_batch},
                              {"planned_tensor_bytes", planned_bytes}});
  return supervise(plan, *workers, journal, options);
}

bool stop_run(const RunFolder& run) {
  if (!FileLock::is_held(run.lock())) return false;
  write_file_atomic(run.stop_request(), "");
  note("asked the run to save and stop; waiting for it");
  while (FileLock::is_held(run.lock()) && fs::exists(run.stop_request())) {
    if (stop_requested()) throw Stopped("no longer waiting; the run will still stop");
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

}  // namespace keel
