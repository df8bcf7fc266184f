#include "cluster/supervise/training_plan.h"

#include <algorithm>

#include "cluster/supervise/model_checks.h"
#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/file.h"
#include "core/base/hash.h"
#include "core/base/system.h"
#include "core/data/batches.h"
#include "core/run/checkpoint.h"
#include "core/run/json_log.h"

namespace keel {
namespace {

// Saving the file again with other spacing or order changes nothing.
std::string config_hash(const Path& folder) {
  return content_hash(nlohmann::json(read_json_object(folder / "config.json")).dump());
}

ModelRecord record_model(const TrainingPlan& plan, const std::optional<RunRecord>& stored, bool has_weights) {
  const ModelSource& source = plan.source;
  const ModelRecipe& model = plan.recipe.model;
  ModelRecord record{model.from, model.revision, source.commit, "float32", config_hash(source.folder),
                     "random"};
  const bool is_own =
      source.folder == RunFolder(plan.recipe.out).model_files() && stored && stored->model.from == model.from;
  if (is_own || !has_weights) {
    if (!stored) return record;
    if (is_own) record.commit = stored->model.commit;
    record.dtype = stored->model.dtype;
    if (!model.random_init) record.weights_hash = stored->model.weights_hash;
    if (!model.random_init && record.weights_hash == "random") record.weights_hash = "pretrained";
    return record;
  }
  verify_weights(source, plan.spec);
  if (!model.random_init)
    record.weights_hash = weights_fingerprint(*open_weights(source, plan.spec), plan.spec);
  record.dtype = dtype_name(source_dtype(source, plan.spec));
  return record;
}

void check_continues(TrainingPlan& plan, const RunRecord& stored) {
  const RunFolder run(plan.recipe.out);
  const std::string differences = describe_differences(stored, plan.record);
  if (differences.empty()) {
    plan.record.micro_batch = stored.micro_batch;
  } else if (!run.checkpoint_steps().empty() || fs::exists(run.final_model()) ||
             !last_json_line(run.metrics()).is_null()) {
    refuse("{} would not continue the run in {}:\n{}Undo that, or set `out` to a new folder",
           plan.recipe.file.filename(), run.path(), differences);
  }
}

void fit_memory(TrainingPlan& plan) {
  const Recipe& recipe = plan.recipe;
  const TrainRecipe& train = recipe.train;
  const int64_t available = plan.device.is_cpu ? available_memory_bytes() : INT64_MAX;
  const auto ledger = [&](int64_t micro_batch, Recompute recompute) {
    return training_memory(plan.spec, train.precision, recompute, micro_batch * recipe.data.seq_len);
  };
  const auto needed = [&](int64_t micro_batch, Recompute recompute) {
    return ledger(micro_batch, recompute).total_bytes() + kWorkerOverheadBytes;
  };
  const auto largest_fitting = [&](int64_t micro_batch) {
    while (micro_batch > 1 && needed(micro_batch, train.recompute) > available)
      micro_batch = ceil_div(micro_batch, 2);
    return micro_batch;
  };

  // More tokens than this make the products no faster.
  const int64_t ample_tokens = plan.device.is_cpu ? 2048 : 8192;
  int64_t& micro_batch = plan.record.micro_batch;
  if (micro_batch == 0) micro_batch = std::max<int64_t>(ample_tokens / recipe.data.seq_len, 1);
  micro_batch =
      std::min(train.micro_batch.value_or(largest_fitting(std::min(micro_batch, train.global_batch))),
               train.global_batch);
  plan.memory = ledger(micro_batch, train.recompute);
  if (needed(micro_batch, train.recompute) <= available) return;

  std::string cure = "use a smaller model or a larger machine";
  if (plan.memory.state_bytes + kWorkerOverheadBytes < available) cure = "lower data.seq_len";
  if (needed(1, Recompute::kFull) <= available)
    cure = "set train.recompute = \"full\" and train.micro_batch = 1";
  if (needed(1, train.recompute) <= available)
    cure = fmt::format("set train.micro_batch = {}", largest_fitting(micro_batch));
  refuse(
      "{}: training needs {} of memory ({} for weights, gradients and optimizer state), and {} is available; "
      "{}",
      recipe.file.filename(), format_bytes(needed(micro_batch, train.recompute)),
      format_bytes(plan.memory.state_bytes), format_bytes(available), cure);
}

void fit_disk(TrainingPlan& plan) {
  const CheckpointRecipe& policy = plan.recipe.checkpoint;
  const int64_t saves =
      policy.every_steps ? ceil_div(plan.record.steps, *policy.every_steps) : plan.record.steps;
  // The oldest goes only once the new one is whole.
  const int64_t checkpoints = std::min(saves, policy.keep + 1);
  const int64_t final_bytes = count_parameters(plan.spec) * dtype_bytes(plan.export_dtype);
  plan.disk_bytes = std::max(checkpoints * plan.checkpoint_bytes(),
                             std::min(saves, policy.keep) * plan.checkpoint_bytes() + final_bytes);

  const RunFolder run(plan.recipe.out);
  const std::vector<int64_t> saved = run.checkpoint_steps();
  const bool is_trained = !saved.empty() && saved.back() == plan.record.steps;
  const int64_t needed =
      is_trained ? final_bytes : plan.disk_bytes - std::ssize(saved) * plan.checkpoint_bytes();
  if (const int64_t free = free_disk_bytes(run.path()); needed > free) {
    refuse(
        "{}: the run needs {} more of disk space ({} checkpoints of {}, and the final model), and {} has {} "
        "free; "
        "lower checkpoint.keep, make room, or set `out` to a folder elsewhere",
        plan.recipe.place("out"), format_bytes(needed), checkpoints, format_bytes(plan.checkpoint_bytes()),
        run.path(), format_bytes(free));
  }
}

}  // namespace

int64_t TrainingPlan::checkpoint_bytes() const {
  return count_parameters(spec) * std::ssize(kCheckpointStates) * dtype_bytes(DType::kFloat32);
}

TrainingPlan plan_training(const Recipe& recipe, bool dry_run) {
  TrainingPlan plan{.recipe = recipe};
  const std::optional<RunRecord> stored = read_run_record(RunFolder(recipe.out));
  // What the small files can refuse comes before a long download.
  plan.source = open_recipe_model(recipe, ModelFiles::kTokenizer);
  plan.spec = load_model_spec(plan.source.folder);
  check_vocabulary(plan.source, plan.spec, Tokenizer::load(plan.source.folder));
  check_length(plan.spec, recipe.data.seq_len, recipe.place("data.seq_len") + ": data.seq_len");
  const bool has_weights = !dry_run || plan.source.commit.empty();
  if (!dry_run && !recipe.model.random_init && !plan.source.commit.empty()) {
    plan.source =
        open_model(recipe.model.from, ModelFiles::kWeights, recipe.file.parent_path(), plan.source.commit);
  }
  plan.record.model = record_model(plan, stored, has_weights);
  plan.export_dtype =
      find_dtype(recipe.exported.dtype.value_or(plan.record.model.dtype)).value_or(DType::kFloat32);

  plan.data = prepare_data(recipe, plan.source.folder);
  if (plan.data.vocabulary > plan.spec.vocab_size) {
    refuse("{}: the end-of-text id {} is beyond the embedding's {} rows; correct eos_token_id there",
           plan.source.folder / "config.json", plan.data.eos, plan.spec.vocab_size);
  }
  const Batches batches(recipe, plan.data);
  plan.mixture_table = batches.mixture_table();
  plan.record.steps = batches.steps();
  plan.record.settings = fixed_settings(recipe);
  plan.record.data = data_identity(plan.data);
  if (stored) check_continues(plan, *stored);
  return plan;
}

void fit_to_machine(TrainingPlan& plan, WorkerClient& worker) {
  const TrainRecipe& train = plan.recipe.train;
  plan.device = worker.open_device({train.device, train.kernels, train.precision,
                                    train.threads.value_or(available_processors()),
                                    train.deterministic.value_or(false)});
  fit_memory(plan);
  fit_disk(plan);
}

std::string describe_plan(const TrainingPlan& plan) {
  const Recipe& recipe = plan.recipe;
  const std::string& commit = plan.record.model.commit;
  const int64_t step_tokens = recipe.train.global_batch * recipe.data.seq_len;
  const double flops = training_flops_per_token(plan.spec, recipe.data.seq_len) *
                       static_cast<double>(step_tokens) * static_cast<double>(plan.record.steps);
  return fmt::format(
      "{}\n\n"
      "model   {}{}: {}, {} parameters{}\n"
      "steps   {} of {} x {} tokens, in micro-batches of {}; {:.2g} FLOP in all\n"
      "device  {}\n"
      "needs   {} of memory, up to {} of disk\n",
      plan.mixture_table, recipe.model.from, commit.empty() ? "" : " at " + commit.substr(0, 10),
      plan.spec.family, format_count(count_parameters(plan.spec)),
      recipe.model.random_init ? ", from random weights" : "", format_count(plan.record.steps),
      recipe.train.global_batch, format_count(recipe.data.seq_len), plan.record.micro_batch, flops,
      plan.device.description, format_bytes(plan.memory.total_bytes() + kWorkerOverheadBytes),
      format_bytes(plan.disk_bytes));
}

}  // namespace keel
