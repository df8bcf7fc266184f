#include "run/model_source.h"

#include <algorithm>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "base/suggest.h"
#include "model/hub/needed_files.h"
#include "model/weights/derived_weights.h"
#include "run/adapter.h"
#include "run/adapter_record.h"
#include "run/checkpoint.h"
#include "run/kept_files.h"
#include "run/run_record.h"

namespace keel {
namespace {

std::set<int64_t> saved_steps(const RunFolder& run) {
  std::set<int64_t> steps;
  for (const std::vector<int64_t>& some : {run.checkpoint_steps(), run.snapshot_steps()})
    steps.insert(some.begin(), some.end());
  return steps;
}

ModelSource open_named_step(const RunFolder& run, const std::string& wanted, ModelFiles files) {
  std::vector<std::string> names;
  for (const int64_t step : saved_steps(run)) {
    names.push_back(std::to_string(step));
    if (!wanted.empty() &&
        wanted.substr(std::min(wanted.find_first_not_of('0'), wanted.size())) == names.back())
      return open_step(run, step, files);
  }
  if (names.empty()) refuse("{} has no checkpoint; train it first, or name its final/ folder", run.path());
  refuse("{} has no checkpoint at step {}; use {}", run.path(), wanted, list_choices(names));
}

ModelSource open_newest(const RunFolder& run, ModelFiles files) {
  const std::set<int64_t> steps = saved_steps(run);
  const int64_t last = read_run_record(run).value_or(RunRecord()).steps;
  if (!steps.contains(last) && fs::exists(run.final_model() / "config.json"))
    return {.folder = run.final_model()};
  if (steps.empty()) refuse("{} has no checkpoint yet; train it first", run.path());
  if (!steps.contains(last)) note("using the checkpoint of step {} of {}", *steps.rbegin(), last);
  return open_step(run, *steps.rbegin(), files);
}

}  // namespace

std::optional<RunStep> split_run_step(const std::string& name, const Path& base) {
  const size_t at = name.rfind('@');
  if (at == std::string::npos || fs::exists(base / name)) return {};
  return RunStep{base / name.substr(0, at), name.substr(at + 1)};
}

ModelSource open_model(const std::string& name, ModelFiles files, const Path& base,
                       const std::string& revision) {
  if (const RunFolder run(base / name); run.holds_run() && !fs::exists(run.path() / "config.json")) {
    return open_newest(run, files);
  }
  if (const std::optional<RunStep> named = split_run_step(name, base))
    return open_named_step(RunFolder::open(named->run), named->step, files);
  const ModelFolder folder = fetch_model(name, {files, /*or_adapter=*/true}, base, revision);
  if (fs::exists(folder.path / kAdapterConfig)) return open_peft_adapter(folder, files);
  return {.folder = folder.path, .commit = folder.revision, .hub_name = folder.hub_name};
}

ModelSource open_step(const RunFolder& run, int64_t step, ModelFiles files) {
  check_model_files(run);
  ModelSource source{
      .folder = run.model_files(),
      .checkpoint = fs::exists(run.checkpoint(step)) ? run.checkpoint(step) : run.snapshot(step)};
  add_recorded_adapter(run, files, source);
  return source;
}

ModelSource at_checkpoint(const ModelSource& source, const Path& checkpoint) {
  ModelSource later{.folder = source.folder, .checkpoint = checkpoint};
  if (needs_own_base(source)) {
    // The run's copy outlasts a checkpoint that it was made from.
    add_recorded_adapter(run_of_step(checkpoint), ModelFiles::kWeights, later);
  } else if (source.adapter) {
    later.base = source.base;
    later.adapter = source.adapter;
  }
  return later;
}

ModelSpec training_spec(const ModelSource& source) {
  ModelSpec spec = load_model_spec(source.folder);
  spec.adapter = source.adapter;
  return spec;
}

std::unique_ptr<WeightSource> open_weights(const ModelSource& source, const ModelSpec& spec,
                                           const Checkpoint* opened) {
  const auto saved = [&](const Path& folder) {
    return (opened != nullptr ? *opened : Checkpoint(folder)).open(kWeightState);
  };
  if (!source.base) {
    if (source.random_seed) return random_weights(*source.random_seed);
    if (source.checkpoint) return saved(*source.checkpoint);
    return open_hub_weights(source.folder, spec);
  }
  const ModelSpec base_spec = load_model_spec(source.base->folder);
  std::unique_ptr<WeightSource> reshaped = reshaped_weights(open_weights(*source.base, base_spec), base_spec);
  if (!source.adapter && !source.peft_folder) return reshaped;
  const SharedWeights base = std::move(reshaped);
  if (!source.adapter) return open_peft_weights(*source.peft_folder, spec, base);

  const ModelSpec adapted = training_spec(source);
  SharedWeights adapter;
  if (source.checkpoint) {
    adapter = saved(*source.checkpoint);
  } else if (source.peft_folder) {
    adapter = open_peft_weights(*source.peft_folder, adapted, base);
  } else {
    adapter = new_adapter_weights(base, adapted, source.random_seed.value_or(0));
  }
  std::unique_ptr<WeightSource> both = adapted_weights(base, adapter, adapted);
  if (spec.adapter) return both;
  return merged_weights(std::move(both), adapted);
}

CarriedTensors open_carried_tensors(const ModelSource& source) {
  if (source.base) return open_carried_tensors(*source.base);
  const ModelSpec spec = load_model_spec(source.folder);
  if (source.random_seed || !spec.may_carry_tensors()) return {};
  if (source.checkpoint)
    return find_carried_tensors(spec, {sound_carried_file(run_of_step(*source.checkpoint))});
  std::vector<Path> files;
  for (const std::string& name : weight_files(source.folder)) files.push_back(source.folder / name);
  return find_carried_tensors(spec, files);
}

void verify_weights(const ModelSource& source, const ModelSpec& spec, int64_t threads) {
  if (source.base) verify_weights(*source.base, load_model_spec(source.base->folder), threads);
  if (!source.checkpoint) return;
  const Checkpoint checkpoint(*source.checkpoint);
  checkpoint.check_complete(source.adapter ? training_spec(source) : spec);
  checkpoint.verify_weights(threads);
}

StoredForm source_form(const ModelSource& source) {
  const ModelSpec spec = load_model_spec(source.folder);
  if (spec.experts() == nullptr) return {};
  if (source.checkpoint)
    return read_run_record(run_of_step(*source.checkpoint))
        .value_or(RunRecord())
        .model.form.value_or(spec.names.usual_form);
  if (source.base) return source_form(*source.base);
  return source.random_seed ? spec.names.usual_form : hub_weights_form(source.folder, spec);
}

DType source_dtype(const ModelSource& source, const ModelSpec& spec) {
  Json name;
  if (source.checkpoint) {
    if (const auto record = read_run_record(run_of_step(*source.checkpoint))) name = record->model.dtype;
  } else if (source.base) {
    return source_dtype(*source.base, load_model_spec(source.base->folder));
  } else if (source.random_seed) {
    const Json config = read_json_object(source.folder / "config.json");
    name = config.value("dtype", Json());
    if (name.is_null()) name = config.value("torch_dtype", Json());
  } else {
    return hub_weights_dtype(source.folder, spec);
  }
  return find_dtype(name.is_string() ? name.get<std::string>() : "").value_or(DType::kFloat32);
}

}  // namespace keel
