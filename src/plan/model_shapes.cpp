#include "plan/model_shapes.h"

#include <map>

#include "base/bare_name.h"
#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/suggest.h"
#include "model/config_edits.h"
#include "run/model_source.h"

namespace keel {
namespace {

const std::map<std::string, std::string_view> kBundledConfigs = {
#include "bundled_models.inc"
};

}  // namespace

ModelSpec read_model_shape(const Path& file) {
  Json config = read_json_object(file);
  if (config.erase("quantization_config") + text_config(config).erase("quantization_config") > 0)
    note("{} has quantization_config; the plan is for the same model without it", file);
  return parse_model_spec(config, file);
}

std::vector<std::string> bundled_models() {
  std::vector<std::string> names;
  for (const auto& [name, text] : kBundledConfigs) names.push_back(name);
  return names;
}

std::optional<ModelSpec> bundled_model(const std::string& name) {
  std::string bare = bare_name(name);
  // Llama 3.1 has Llama 3's shapes.
  if (bare.starts_with("llama31")) bare.erase(6, 1);
  for (const auto& [known, text] : kBundledConfigs) {
    if (bare_name(known) == bare) return parse_model_spec(parse_json(text, known), known);
  }
  return std::nullopt;
}

ModelSpec find_model_spec(const std::string& name) {
  std::error_code ignored;
  if (fs::is_regular_file(name, ignored)) return read_model_shape(name);
  if (!fs::exists(name, ignored) && name.find_first_of("/@") == std::string::npos) {
    if (const std::optional<ModelSpec> spec = bundled_model(name)) return *spec;
    const std::optional<std::string> near = nearest_word(name, bundled_models());
    refuse("\"{}\" is neither a folder nor a bundled model; {}. A model on the hub is named OWNER/NAME", name,
           "use " + near.value_or(list_choices(bundled_models())));
  }
  const Path folder = open_model(name, ModelFiles::kConfig).folder;
  return fs::exists(folder / "config.json") ? read_model_shape(folder / "config.json")
                                            : load_model_spec(folder);
}

}  // namespace keel
