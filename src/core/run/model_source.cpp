#include "core/run/model_source.h"

#include <algorithm>
#include <charconv>

#include "core/base/error.h"
#include "core/base/suggest.h"
#include "core/run/checkpoint.h"
#include "core/run/run_record.h"

namespace keel {
namespace {

ModelSource open_checkpoint(const RunFolder& run, std::optional<std::string> wanted) {
  const std::vector<int64_t> steps = run.checkpoint_steps();
  if (steps.empty()) refuse("{} has no checkpoint yet; train it first", run.path());
  int64_t step = steps.back();
  if (wanted) {
    const char* end = wanted->data() + wanted->size();
    const auto parsed = std::from_chars(wanted->data(), end, step);
    if (parsed.ec != std::errc() || parsed.ptr != end || !std::ranges::binary_search(steps, step)) {
      std::vector<std::string> names;
      names.reserve(steps.size());
      for (const int64_t kept : steps) names.push_back(std::to_string(kept));
      refuse("{} has no checkpoint at step {}; use {}", run.path(), *wanted, list_choices(names));
    }
  }
  return {.folder = run.model_files(), .checkpoint = run.checkpoint(step)};
}

}  // namespace

ModelSource open_model(const std::string& name, ModelFiles files, const Path& base,
                       const std::string& revision) {
  if (const RunFolder run(base / name); run.holds_run() && !fs::exists(run.path() / "config.json")) {
    return open_checkpoint(run, {});
  }
  if (const size_t at = name.rfind('@'); at != std::string::npos && !fs::exists(base / name)) {
    return open_checkpoint(RunFolder::open(base / name.substr(0, at)), name.substr(at + 1));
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
    const bool is_at_hand = revision.empty() && fs::exists(base / model.from / "config.json");
    if (!is_at_hand && !run.checkpoint_steps().empty()) return open_checkpoint(run, {});
  }
  if (!model.random_init) return open_model(model.from, files, base, revision);
  ModelSource source = open_model(model.from, std::min(files, ModelFiles::kTokenizer), base, revision);
  source.checkpoint.reset();
  source.random_seed = recipe.seed;
  return source;
}

std::unique_ptr<WeightSource> open_weights(const ModelSource& source, const ModelSpec& spec) {
  if (source.random_seed) return random_weights(*source.random_seed);
  if (source.checkpoint) return Checkpoint(*source.checkpoint).open(kWeightState);
  return open_hub_weights(source.folder, spec);
}

void verify_weights(const ModelSource& source, const ModelSpec& spec) {
  if (source.checkpoint) Checkpoint(*source.checkpoint).verify(kWeightState, spec);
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
