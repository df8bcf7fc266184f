// Makes sense of a folder that PEFT saved. Its tensors say what is adapted, and its config by how much and on
// which base model.
#include <regex.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/system.h"
#include "model/adapter_table.h"
#include "model/config_edits.h"
#include "model/config_reader.h"
#include "model/hub/names.h"
#include "model/hub/settings.h"
#include "run/adapter.h"
#include "run/model_files.h"
#include "run/peft_file.h"

namespace keel {
namespace {

constexpr const char* kBaseKey = "base_model_name_or_path";

// PEFT stores a path as it was typed, from a folder that is not recorded. Empty if it leads to no model.
std::optional<Path> find_start(const Path& folder, const std::string& name) {
  for (const Path& start : {Path("."), folder.parent_path()}) {
    if (fs::exists(start / expand_home(name) / kHubConfig)) return start;
  }
  return {};
}

ModelSource open_named_base(const ModelFolder& place, const ConfigReader& config, ModelFiles files) {
  const std::string name = config.text(kBaseKey, "");
  const std::string revision = name == place.hub_name ? place.revision : config.text("revision", "");
  const ModelFolder base = fetch_model(name, files, find_start(place.path, name).value_or("."), revision);
  return {.folder = base.path, .commit = base.revision, .hub_name = base.hub_name};
}

// transformers 5 lays the adapter on the model beside it, and transformers 4 and PEFT on the one that it
// names. Where those differ, the model beside it is often the merged one, which must not get the adapter
// twice.
void check_embedded_base(const ModelFolder& place, const ConfigReader& config) {
  const Path& folder = place.path;
  const std::string name = config.text(kBaseKey, "");
  if (name.empty() || (!is_hub_name(name) && !find_start(folder, name))) return;
  const std::string cure = fmt::format(
      "If the model there has the adapter merged in, move {} out of the folder. If it is the adapter's base, "
      "set {} in that file to \"{}\"",
      kAdapterConfig, kBaseKey, folder);
  ModelSource named;
  try {
    named = open_named_base(place, config, ModelFiles::kWeights);
  } catch (const InputError& error) {
    refuse("{}\n{} holds a whole model and an adapter, which names that as its base. {}", error.what(),
           folder, cure);
  }
  if (named.folder != folder && weights_checksum({.folder = folder}) != weights_checksum(named)) {
    refuse("{} holds a whole model and an adapter, whose base {} has other weights. {}", folder, name, cure);
  }
}

ModelSource open_adapter_base(const ModelFolder& place, const ConfigReader& config, ModelFiles files) {
  const Path file = place.path / kAdapterConfig;
  // From the hub, every loader takes the base that the adapter names.
  if (place.hub_name.empty() && has_weights(place.path) && fs::exists(place.path / kHubConfig)) {
    if (files == ModelFiles::kWeights) check_embedded_base(place, config);
    return {.folder = place.path};
  }
  if (config.text(kBaseKey, "").empty())
    refuse("{} does not say which model it adapts; set {} there", file, kBaseKey);
  try {
    return open_named_base(place, config, files);
  } catch (const InputError& error) {
    refuse("{}\nThat is the {} in {}; correct it there if the model has moved", error.what(), kBaseKey, file);
  }
}

void check_plain_lora(const Json& config, const ConfigReader& reader) {
  constexpr const char* kCure = "merge it in PEFT with merge_and_unload(), and name that model";
  if (reader.text("peft_type") != "LORA")
    reader.refuse_value("peft_type", fmt::format("is not LoRA; {}", kCure));
  for (const char* key :
       {"use_dora", "use_qalora", "lora_bias", "layer_replication", "alora_invocation_tokens", "use_bdlora",
        "arrow_config", "kasa_config", "monteclora_config"}) {
    const Json value = config.value(key, Json());
    if (!value.empty() && value != false)
      reader.refuse_value(key, fmt::format("is not supported; {}", kCure));
  }
  const Json init = config.value("init_lora_weights", Json());
  if (init.is_string() && init != "gaussian" && init != "eva" && init != "orthogonal")
    reader.refuse_value("init_lora_weights", fmt::format("changes the base model's weights; {}", kCure));
}

// PEFT takes the first key that matches the end of the name, as a regular expression.
double alpha_for(const std::string& module, const std::string& parameter, const ConfigReader& reader) {
  std::vector<std::string> names = peft_module_names(module);
  names.push_back(parameter);
  const std::optional<ConfigReader> patterns = reader.object("alpha_pattern");
  for (const std::string& key : patterns ? patterns->keys() : std::vector<std::string>()) {
    std::string expression = fmt::format(R"(^(.*\.)?({})$)", key);
    for (size_t at = expression.find("\\d"); at != std::string::npos; at = expression.find("\\d"))
      expression.replace(at, 2, "[0-9]");
    regex_t compiled{};
    if (key.size() > 200 || key.find('{') != std::string::npos ||
        regcomp(&compiled, expression.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
      patterns->refuse_value(key, "has a pattern that Keel cannot read; name the modules one by one");
    const bool matches = std::ranges::any_of(
        names, [&](const std::string& name) { return regexec(&compiled, name.c_str(), 0, nullptr, 0) == 0; });
    regfree(&compiled);
    if (matches) return patterns->number(key);
  }
  return reader.number("lora_alpha", 8);
}

AdapterSpec read_adapter(const PeftFile& file, const Json& config, const Path& config_file,
                         const ModelSpec& spec) {
  const ConfigReader reader(config, config_file);
  AdapterSpec adapter;
  const std::map<std::string, std::string> parameters = parameter_modules(spec);
  for (const std::string& module : linear_modules(spec)) {
    const HubTensor* a = file.find(module + std::string(kPeftA));
    if (a == nullptr || a->shape.size() != 2) continue;
    const std::string name = parameters.contains(module) ? parameters.at(module) : module;
    const int64_t rank =
        a->shape[0] / (parameters.contains(module) && name == module ? spec.experts()->count : 1);
    if (rank == 0) continue;
    const auto size = static_cast<double>(rank);
    adapter.targets.push_back(
        {module, rank,
         alpha_for(module, name, reader) / (reader.flag("use_rslora", false) ? std::sqrt(size) : size)});
  }
  if (adapter.targets.empty())
    refuse("{} adapts no linear layer of a {}; check base_model_name_or_path in {}", file.path(), spec.family,
           config_file);
  const std::vector<std::string> saved = reader.texts("modules_to_save");
  for (const std::string& module : savable_modules(spec)) {
    const std::vector<std::string> names = peft_module_names(module);
    const auto ends_with = [](const std::string& name, const std::string& ending) {
      return name.ends_with(ending);
    };
    const bool is_listed = std::ranges::find_first_of(names, saved, ends_with) != names.end();
    if (is_listed && file.find(module + ".weight") != nullptr) adapter.whole.push_back(module);
  }
  std::set<int64_t> tokens;
  for (const bool of_head : {false, true}) {
    const std::vector<int64_t> ids = peft_token_ids(config, config_file, spec, of_head);
    tokens.insert(ids.begin(), ids.end());
  }
  adapter.tokens.assign(tokens.begin(), tokens.end());
  if (const Json rate = config.value("lora_dropout", Json()); rate.is_number() && rate >= 0 && rate < 1) {
    adapter.dropout = rate;
  } else if (!rate.is_null()) {
    reader.refuse_value("lora_dropout", "must be from 0 to below 1");
  }
  return adapter;
}

// Returns whether the file replaces any frozen tensor.
bool check_tensors(const PeftFile& file, const Json& config, const Path& config_file, const ModelSpec& spec) {
  std::set<const HubTensor*> known;
  bool replaces = false;
  for (const Parameter& parameter : parameter_table(spec)) {
    for (const Part& part : parameter.parts) {
      std::vector<int64_t> shape = part.hub.shape;
      if (part.row_sharding == Sharding::kTokens)
        shape[0] = std::ssize(peft_token_ids(config, config_file, spec, part.name == "head.tokens"));
      const HubTensor* tensor = file.find(part.hub.name);
      if (tensor == nullptr && (parameter.frozen || shape[0] == 0)) continue;
      if (tensor == nullptr)
        refuse("{} lacks {}; use the adapter as it was saved", file.path(), part.hub.name);
      if (tensor->shape != shape) {
        refuse("{}: {} has shape {}, but the base model calls for {}; check base_model_name_or_path in {}",
               file.path(), part.hub.name, format_shape(tensor->shape), format_shape(shape), config_file);
      }
      known.insert(tensor);
      replaces |= parameter.frozen;
    }
  }
  for (const auto& [name, tensor] : file.tensors()) {
    if (known.contains(&tensor) || (spec.tied && name.starts_with(spec.names.head + "."))) continue;
    refuse(
        "{} holds {}, which is no LoRA of a linear layer of the base model; check base_model_name_or_path, "
        "or merge the adapter in PEFT with merge_and_unload()",
        file.path(), name);
  }
  return replaces;
}

// Whether PEFT, given a tied model, would compute with two different matrices.
bool unties_head(const AdapterSpec& adapter, const Json& config, const Path& config_file,
                 const ModelSpec& spec) {
  const ConfigReader reader(config, config_file);
  // PEFT knows the embedding by this name only.
  const bool keeps_tie = reader.flag("ensure_weight_tying", false) && spec.names.embedding == "embed_tokens";
  if (keeps_tie && adapter.find(spec.names.head) == nullptr) return false;
  const std::vector<int64_t> head_ids = peft_token_ids(config, config_file, spec, true);
  if (!head_ids.empty() && head_ids != peft_token_ids(config, config_file, spec, false)) return true;
  if (needs_own_head(adapter, spec) && !adapter.tokens.empty()) {
    reader.refuse_value("trainable_token_indices",
                        "is not supported beside an adapted head that is tied; merge the adapter in PEFT");
  }
  return needs_own_head(adapter, spec);
}

// The adapter's tokenizer replaces the base's, with any chat template.
void take_tokenizer(const Path& folder, const Path& copy) {
  if (fs::exists(folder / "tokenizer_config.json")) {
    for (const char* name : {"chat_template.jinja", "chat_template.json", "additional_chat_templates",
                             "special_tokens_map.json", "added_tokens.json"})
      fs::remove_all(copy / name);
  }
  for (const std::string& name : companion_files(folder)) {
    fs::create_directories((copy / name).parent_path());
    write_file_atomic(copy / name, read_file(folder / name));
  }
}

}  // namespace

ModelSource open_peft_adapter(const ModelFolder& place, ModelFiles files) {
  const Path& folder = place.path;
  const Path config_file = folder / kAdapterConfig;
  const Json config = read_json_object(config_file, 1 << 24);
  const ConfigReader reader(config, config_file);
  check_plain_lora(config, reader);
  // A damaged file is refused before its base is fetched.
  const PeftFile unnamed(folder, {});
  ModelSource source{.commit = place.revision};
  source.base = std::make_shared<ModelSource>(open_adapter_base(place, reader, files));
  const ModelSpec plain = load_model_spec(source.base->folder);
  const PeftFile file(folder, plain);
  const AdapterSpec adapter = read_adapter(file, config, config_file, plain);

  int64_t vocabulary = std::max(plain.vocab_size, adapter.tokens.empty() ? 0 : adapter.tokens.back() + 1);
  for (const std::string& module : {plain.names.head, embedding_module(plain)}) {
    if (const HubTensor* table = file.find(module + ".weight"); table != nullptr && table->shape.size() == 2)
      vocabulary = table->shape[0];
  }
  if (!adapter.tokens.empty() && adapter.tokens.back() >= vocabulary)
    reader.refuse_value("trainable_token_indices",
                        fmt::format("goes beyond the embedding's {} rows", vocabulary));
  const bool unties = plain.tied && unties_head(adapter, config, config_file, plain);
  if (unties && vocabulary > plain.vocab_size && file.find(embedding_module(plain) + ".weight") == nullptr &&
      adapter.tokens.empty()) {
    refuse("{} has a resized head but not the embedding that is tied to it; merge the adapter in PEFT",
           file.path());
  }

  source.folder = edit_model_files(source.base->folder, cache_folder(), [&](const Path& copy, Json& model) {
    take_tokenizer(folder, copy);
    if (vocabulary != plain.vocab_size) set_vocab_size(model, plain, vocabulary);
    if (unties) set_tied(model, false);
  });
  source.peft_folder = folder;
  const ModelSource replaced = source;
  source.adapter = adapter;
  if (check_tensors(file, config, config_file, training_spec(source)))
    source.base = std::make_shared<ModelSource>(replaced);
  return source;
}

}  // namespace keel
