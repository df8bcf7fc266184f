#include "model/hub/needed_files.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "model/hub/names.h"

namespace keel {

std::vector<std::string> small_files(NeededFiles needed) {
  std::vector<std::string> names = {kHubConfig};
  if (needed.takes_adapter) names.emplace_back(kAdapterConfig);
  if (needed.files >= ModelFiles::kTokenizer)
    names.insert(names.end(), kCompanionFiles.begin(), kCompanionFiles.end());
  // The card has the weights' licence.
  if (needed.files == ModelFiles::kWeights) names.emplace_back(kCardFile);
  return names;
}

std::vector<std::string> weight_files(const Path& snapshot) {
  const Path index = snapshot / kWeightsIndexFile;
  if (fs::exists(snapshot / kWeightsFile) || !fs::exists(index)) return {kWeightsFile};
  const Json map = read_json_object(index).value("weight_map", Json());
  if (!map.is_object() || map.empty()) {
    refuse("{}: has no \"weight_map\" that names the shards; fetch it again, or choose another model", index);
  }
  std::set<std::string> shards;
  for (const Json& shard : map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!is_plain_name(name) || !name.ends_with(".safetensors")) {
      refuse(
          "{}: names the shard {:.200}, which is not a .safetensors file beside it; correct it, or choose "
          "another model",
          index, json_line(shard));
    }
    shards.insert(name);
  }
  return {shards.begin(), shards.end()};
}

std::optional<std::string> first_lacking_file(const Path& snapshot, NeededFiles needed) {
  const auto lacks = [&](const std::string& name) { return access((snapshot / name).c_str(), F_OK) != 0; };
  if (is_adapter(snapshot, needed))
    return lacks(kAdapterWeights) ? std::optional(kAdapterWeights) : std::nullopt;
  const ModelFiles files = needed.files;
  // Some repositories hold a tokenizer and nothing else.
  if (files != ModelFiles::kTokenizer && lacks(kHubConfig)) return kHubConfig;
  if (files >= ModelFiles::kTokenizer && lacks(kHubTokenizer)) return kHubTokenizer;
  if (files == ModelFiles::kWeights) {
    for (const std::string& name : weight_files(snapshot)) {
      if (lacks(name)) return name;
    }
  }
  return std::nullopt;
}

void refuse_older_form(const std::string& hub_name, const std::string& commit, const std::string& file,
                       const std::function<bool(const std::string&)>& has) {
  std::vector<std::string> older_forms;
  if (file == kHubTokenizer) older_forms = {"tokenizer.model", "vocab.json"};
  if (file == kWeightsFile) older_forms = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
  const auto older_form = std::ranges::find_if(older_forms, has);
  if (older_form == older_forms.end()) return;
  const std::string folder = Path(hub_name).filename().string() + "-converted";
  refuse(
      "{0}: has {1} but no {2}; convert it with this command, then name the folder {3} as the model:\n"
      "  python -c \"import transformers as t; a = dict(pretrained_model_name_or_path='{0}', "
      "revision='{4}'); "
      "t.AutoTokenizer.from_pretrained(**a).save_pretrained('{3}'); "
      "t.AutoModelForCausalLM.from_pretrained(**a, dtype='auto').save_pretrained('{3}')\"",
      hub_name, *older_form, file, folder, commit);
}

}  // namespace keel
