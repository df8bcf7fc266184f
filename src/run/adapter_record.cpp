#include "run/adapter_record.h"

#include "base/error.h"
#include "model/adapter_table.h"
#include "model/weights/export.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoraTarget, module, rank, scale)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AdapterSpec, targets, whole, tokens, dropout)

namespace {

constexpr int kAdapterVersion = 1;

// The frozen model, in the shape that the run gives it.
ModelSource frozen_model(const ModelSource& source) { return {.folder = source.folder, .base = source.base}; }

// The Hugging Face folder that holds all its weights; null if there is none.
const ModelSource* find_plain(const ModelSource& source) {
  if (source.checkpoint || source.random_seed || source.peft_folder) return nullptr;
  return source.base ? find_plain(*source.base) : &source;
}

std::string fingerprint(const ModelSource& source) {
  const ModelSpec spec = load_model_spec(source.folder);
  return weights_fingerprint(*open_weights(frozen_model(source), spec), spec);
}

bool is_recorded(const Json& base, const ModelSource& source) {
  return base.at("weights_hash") == fingerprint(source) &&
         (!base.contains("weights_checksum") || base["weights_checksum"] == weights_checksum(*source.base));
}

ModelSource open_recorded_base(const RunFolder& run, const Json& base, ModelFiles files) {
  if (base.contains("hub_name")) {
    const ModelFolder folder = fetch_model(base.at("hub_name"), files, run.path(), base.at("commit"));
    return {.folder = folder.path, .commit = folder.revision, .hub_name = folder.hub_name};
  }
  // The run may have moved with its base, or without it.
  for (const char* key : {"relative_path", "path"}) {
    const Path folder = run.path() / base.at(key).get<std::string>();
    if (fs::exists(folder / "config.json")) return {.folder = fs::canonical(folder)};
  }
  refuse(
      "{}: the adapter's base model is no longer at {}; put it back, correct the path there, or use the "
      "run's final/",
      run.adapter_record(), base.at("path").get<std::string>());
}

}  // namespace

bool needs_own_base(const ModelSource& source) {
  if (!source.adapter) return false;
  const ModelSource* plain = find_plain(*source.base);
  // Another run's copy lasts only as long as that run.
  if (plain == nullptr || (plain->folder.filename() == "base" &&
                           fs::exists(RunFolder(plain->folder.parent_path()).adapter_record())))
    return true;
  const ModelSpec now = load_model_spec(source.folder);
  const ModelSpec before = load_model_spec(plain->folder);
  // PEFT gives new tokens random rows, which matters where the adapter does not replace them.
  return now.context != before.context ||
         !std::ranges::equal(now.ropes, before.ropes, {}, &RopeSpec::frequencies, &RopeSpec::frequencies) ||
         (now.per_layer_embedding && now.vocab_size != before.vocab_size) ||
         (!source.adapter->tokens.empty() &&
          (needs_own_head(*source.adapter, now) || now.tied != before.tied));
}

void write_adapter_record(const RunFolder& run, const ModelSource& source) {
  if (!source.adapter) {
    fs::remove(run.adapter_record());
    return;
  }
  ModelSource base;
  if (needs_own_base(source)) {
    const ModelSpec spec = load_model_spec(source.folder);
    if (!fs::exists(run.base_model()))
      export_model(source.folder, *open_weights(frozen_model(source), spec),
                   {.carried = open_carried_tensors(source), .form = source_form(source)}, run.base_model());
    base.folder = run.base_model();
  } else {
    base = *find_plain(*source.base);
  }
  Json place = {{"hub_name", base.hub_name}, {"commit", base.commit}};
  if (base.hub_name.empty())
    place = {{"path", base.folder.native()},
             {"relative_path", fs::relative(base.folder, run.path()).native()}};
  place["weights_hash"] = fingerprint(source);
  place["weights_checksum"] = weights_checksum(base);
  write_json_atomic(run.adapter_record(),
                    {{"version", kAdapterVersion}, {"base", place}, {"adapter", *source.adapter}});
}

void complete_adapter_record(const RunFolder& run, const ModelSource& source) {
  if (!source.adapter) return;
  Json record = read_json_object(run.adapter_record());
  if (record.at("base").contains("weights_checksum")) return;
  record["base"]["weights_checksum"] = weights_checksum(*source.base);
  write_json_atomic(run.adapter_record(), record);
}

void add_recorded_adapter(const RunFolder& run, ModelFiles files, ModelSource& source) {
  const Path file = run.adapter_record();
  if (!fs::exists(file)) return;
  const Json record = read_json_object(file);
  check_format_version(record, kAdapterVersion, file);
  try {
    source.adapter = record.at("adapter").get<AdapterSpec>();
    source.base = std::make_shared<ModelSource>(open_recorded_base(run, record.at("base"), files));
    if (files == ModelFiles::kWeights && !is_recorded(record.at("base"), source)) {
      refuse(
          "{} no longer holds the weights that the adapter of {} was trained on; put them back, or use the "
          "run's final/",
          source.base->folder, run.path());
    }
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); restore it from a copy", file, error.what());
  }
}

}  // namespace keel
