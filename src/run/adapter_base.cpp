// Finds the model that a PEFT adapter lies on.
#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "model/config_reader.h"
#include "model/hub/names.h"
#include "model/hub/settings.h"
#include "run/adapter.h"
#include "run/weights_checksum.h"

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
      "set {} "
      "in that file to \"{}\"",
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

}  // namespace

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

}  // namespace keel
