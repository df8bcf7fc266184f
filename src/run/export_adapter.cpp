#include "base/error.h"
#include "base/json.h"
#include "model/adapter_table.h"
#include "model/weights/export.h"
#include "model/weights/tokenizer_files.h"
#include "run/adapter.h"
#include "run/lora_settings.h"
#include "run/peft_file.h"

namespace keel {

namespace {

// Modules that train in full get PEFT's prefix too, and a tied head is stored again.
std::vector<Part> stored_parts(const ModelSpec& spec) {
  std::vector<Part> parts;
  for (Part part : trained_parts(spec)) {
    if (!part.hub.name.starts_with(kPeftPrefix)) part.hub.name.insert(0, kPeftPrefix);
    part.hub.name = peft_stored_name(part.hub.name, spec);
    parts.push_back(part);
    if (!spec.tied || part.name != "embedding.weight") continue;
    part.hub.name = fmt::format("{}{}.weight", kPeftPrefix, spec.names.head);
    parts.push_back(part);
  }
  return parts;
}

// A tower's modules may end in the same words, and PEFT takes an MLP's short names to mean the experts too.
void name_targets_in_full(const ModelSpec& spec, const AdapterSpec& adapter, Json& config) {
  const std::map<std::string, std::string> parameters = parameter_modules(spec);
  config["target_modules"] = Json::array();
  for (const LoraTarget& target : adapter.targets) {
    const auto parameter = parameters.find(target.module);
    if (parameter == parameters.end()) {
      config["target_modules"].push_back(target.module);
      continue;
    }
    config["target_parameters"].push_back(parameter->second);
    // PEFT refuses any other rate beside these.
    config["lora_dropout"] = 0.0;
    for (const char* key : {"rank_pattern", "alpha_pattern"}) {
      if (config.contains(key) && config[key].contains(target.module))
        config[key][parameter->second] = Json(config[key][target.module]);
    }
  }
}

}  // namespace

void export_adapter(const ModelSource& source, const Path& out, const std::string& card) {
  if (!source.adapter || !source.base) fail("{} has no adapter", source.folder);
  if (source.peft_folder) refuse("{} is in PEFT's format already; copy that folder", *source.peft_folder);
  const ModelSpec spec = training_spec(source);
  const ModelSource& base = *source.base;
  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", base.hub_name.empty() ? base.folder.native() : base.hub_name},
                 {"revision", base.commit.empty() ? Json() : Json(base.commit)},
                 {"inference_mode", true},
                 {"bias", "none"}};
  config.update(peft_settings(spec));
  if (spec.is_wrapped() || spec.experts() != nullptr) name_targets_in_full(spec, *source.adapter, config);
  if (spec.is_wrapped()) {
    // The class for causal models may be another one, with other names, or there may be none.
    if (const Json classes = read_json_object(source.folder / "config.json").value("architectures", Json());
        classes.is_array() && !classes.empty()) {
      config["task_type"] = nullptr;
      config["auto_mapping"] = {{"base_model_class", classes[0]}, {"parent_library", "transformers"}};
    }
  }

  write_new_folder(out, kAdapterConfig, [&](const Path& folder) {
    copy_model_files(source.folder, folder);
    Json model = read_json_object(folder / "config.json");
    pin_tokenizer(folder, model);
    // With it, transformers would look for a whole model here.
    fs::remove(folder / "config.json");
    write_json_atomic(folder / kAdapterConfig, config);
    if (!card.empty()) write_file_atomic(folder / "README.md", card);
    write_tensors(stored_parts(spec), *open_weights(source, spec), DType::kFloat32, folder / kAdapterWeights);
  });
}

}  // namespace keel
