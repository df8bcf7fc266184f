// Finds the model that a PEFT adapter lies on.
#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "model/config_reader.h"
#include "model/hub/names.h"
#include "model/hub/settings.h"
#include "run/adapter.h"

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

// An adapter may change only a few rows, so every number counts.
bool have_same_weights(const Path& one, const Path& other) {
  const ModelSpec spec = load_model_spec(one);
  const ModelSpec other_spec = load_model_spec(other);
  const std::vector<Part> parts = all_parts(spec);
  const auto place = [](const Part& part) { return std::tie(part.hub.name, part.hub.shape); };
  if (!std::ranges::equal(parts, all_parts(other_spec), {}, place, place)) return false;
  const std::unique_ptr<WeightSource> ours = open_hub_weights(one, spec);
  const std::unique_ptr<WeightSource> theirs = open_hub_weights(other, other_spec);
  const auto numbers = [](const WeightSource& weights, const Part& part, const Box& box) {
    std::vector<float> read(box.size());
    weights.read(part, box, read.data());
    return read;
  };
  for (const Part& part : parts) {
    const int64_t rows_at_once = ceil_div(1 << 20, part.columns);
    for (int64_t row = 0; row < part.rows; row += rows_at_once) {
      const Box box{row, std::min(rows_at_once, part.rows - row), 0, part.columns};
      if (numbers(*ours, part, box) != numbers(*theirs, part, box)) return false;
    }
  }
  return true;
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
  if (named.folder != folder && !have_same_weights(folder, named.folder)) {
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
