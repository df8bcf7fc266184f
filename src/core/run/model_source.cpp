#include "core/run/model_source.h"

#include <algorithm>
#include <set>

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/suggest.h"
#include "core/run/checkpoint.h"
#include "core/run/run_record.h"

namespace keel {
namespace {

ModelSource open_step(const RunFolder& run, int64_t step) {
  return {.folder = run.model_files(),
          .checkpoint = fs::exists(run.checkpoint(step)) ? run.checkpoint(step) : run.snapshot(step)};
}

std::set<int64_t> saved_steps(const RunFolder& run) {
  std::set<int64_t> steps;
  for (const std::vector<int64_t>& some : {run.checkpoint_steps(), run.snapshot_steps()})
    steps.insert(some.begin(), some.end());
  return steps;
}

ModelSource open_named_step(const RunFolder& run, const std::string& wanted) {
  std::vector<std::string> names;
  for (const int64_t step : saved_steps(run)) {
    names.push_back(std::to_string(step));
    if (!wanted.empty() &&
        wanted.substr(std::min(wanted.find_first_not_of('0'), wanted.size())) == names.back())
      return open_step(run, step);
  }
  if (names.empty()) refuse("{} has no checkpoint; train it first, or name its final/ folder", run.path());
  refuse("{} has no checkpoint at step {}; use {}", run.path(), wanted, list_choices(names));
}

ModelSource open_newest(const RunFolder& run) {
  const std::set<int64_t> steps = saved_steps(run);
  const int64_t last = read_run_record(run).value_or(RunRecord()).steps;
  if (!steps.contains(last) && fs::exists(run.final_model() / "config.json"))
    return {.folder = run.final_model()};
  if (steps.empty()) refuse("{} has no checkpoint yet; train it first", run.path());
  if (!steps.contains(last)) note("using the checkpoint of step {} of {}", *steps.rbegin(), last);
  return open_step(run, *steps.rbegin());
}

// Where RUN@STEP has its "@"; npos for any other name.
size_t step_mark(const std::string& name, const Path& base) {
  return fs::exists(base / name) ? std::string::npos : name.rfind('@');
}

bool is_whole_model(const Path& folder, const ModelRecipe& model) {
  if (!fs::exists(folder / "config.json") || !fs::exists(folder / "tokenizer.json")) return false;
  const auto holds_weights = [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".safetensors";
  };
  return model.random_init || std::ranges::any_of(fs::directory_iterator(folder), holds_weights);
}

}  // namespace

ModelSource open_model(const std::string& name, ModelFiles files, const Path& base,
                       const std::string& revision) {
  if (const RunFolder run(base / name); run.holds_run() && !fs::exists(run.path() / "config.json")) {
    return open_newest(run);
  }
  if (const size_t at = step_mark(name, base); at != std::string::npos) {
    return open_named_step(RunFolder::open(base / name.substr(0, at)), name.substr(at + 1));
  }
  const ModelFolder folder = fetch_model(name, files, base, revision);
  return {.folder = folder.path, .commit = folder.revision};
}

ModelSource open_recipe_model(const Recipe& recipe, ModelFiles files) {
  const Path base = recipe.file.parent_path();
  const ModelRecipe& model = recipe.model;
  const RunFolder run(recipe.out);
  std::string revision = model.revision;
  const std::optional<RunRecord> record = read_run_record(run);
  if (record && record->model.from == model.from && record->model.revision == model.revision) {
    revision = record->model.commit;
    const bool is_at_hand = revision.empty() && is_whole_model(base / model.from, model);
    if (const std::vector<int64_t> steps = run.checkpoint_steps(); !is_at_hand && !steps.empty())
      return open_step(run, steps.back());
  }
  if (!model.random_init) return open_model(model.from, files, base, revision);
  ModelSource source = open_model(model.from, std::min(files, ModelFiles::kTokenizer), base, revision);
  source.checkpoint.reset();
  source.random_seed = recipe.seed;
  return source;
}

std::optional<ParentRecord> find_parent(const Recipe& recipe, const ModelSource& source) {
  const std::optional<RunRecord> own = read_run_record(RunFolder(recipe.out));
  if (own && !RunFolder(recipe.out).checkpoint_steps().empty()) return own->parent;
  const ModelRecipe& model = recipe.model;
  if (!source.checkpoint || model.weights_only ||
      step_mark(model.from, recipe.file.parent_path()) == std::string::npos)
    return {};

  const RunFolder run(source.folder.parent_path());
  if (source.checkpoint->parent_path() != run.checkpoints()) {
    refuse(
        R"({}: {} is a snapshot, with no optimizer state to branch from; set model.init = "weights", or name a checkpoint)",
        recipe.place("model.from"), model.from);
  }
  const RunRecord parent = read_run_record(run).value_or(RunRecord());
  const int64_t step = Checkpoint(*source.checkpoint).step();
  const int64_t fed = step * parent.settings.at("train.global_batch").get<int64_t>() +
                      parent.parent.value_or(ParentRecord()).sequence_shift;
  const int64_t position = fed * parent.settings.at("data.seq_len").get<int64_t>() / recipe.data.seq_len;
  return ParentRecord{fs::weakly_canonical(run.path()), step, position - step * recipe.train.global_batch};
}

std::unique_ptr<WeightSource> open_weights(const ModelSource& source, const ModelSpec& spec) {
  if (source.random_seed) return random_weights(*source.random_seed);
  if (source.checkpoint) return Checkpoint(*source.checkpoint).open(kWeightState);
  return open_hub_weights(source.folder, spec);
}

void verify_weights(const ModelSource& source, const ModelSpec& spec) {
  if (!source.checkpoint) return;
  const Checkpoint checkpoint(*source.checkpoint);
  checkpoint.check_complete(kWeightState, spec);
  checkpoint.verify(kWeightState);
}

DType source_dtype(const ModelSource& source, const ModelSpec& spec) {
  Json name;
  if (source.random_seed) {
    const Json config = read_json_object(source.folder / "config.json");
    name = config.value("dtype", Json());
    if (name.is_null()) name = config.value("torch_dtype", Json());
  } else if (!source.checkpoint) {
    return hub_weights_dtype(source.folder, spec);
  } else if (const auto record = read_run_record(RunFolder(source.folder.parent_path()))) {
    name = record->model.dtype;
  }
  return find_dtype(name.is_string() ? name.get<std::string>() : "").value_or(DType::kFloat32);
}

Json to_json(const ModelSource& source) {
  Json value = {{"folder", source.folder.native()}};
  if (source.checkpoint) value["checkpoint"] = source.checkpoint->native();
  if (source.random_seed) value["random_seed"] = *source.random_seed;
  return value;
}

ModelSource model_source_from_json(const Json& value) {
  ModelSource source{.folder = value.at("folder").get<std::string>()};
  if (value.contains("checkpoint")) source.checkpoint = value["checkpoint"].get<std::string>();
  if (value.contains("random_seed")) source.random_seed = value["random_seed"].get<uint64_t>();
  return source;
}

}  // namespace keel
