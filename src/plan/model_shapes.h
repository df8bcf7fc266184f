// The models that a plan can be made for by name, with no download.
#pragma once

#include <string>
#include <vector>

#include "model/model_spec.h"

namespace keel {

std::vector<std::string> bundled_models();
// Of a config.json, as if it were not quantized.
ModelSpec read_model_shape(const Path& file);
// Whatever the letter case and punctuation.
std::optional<ModelSpec> bundled_model(const std::string& name);
// A folder, a config.json or a run if there is one of that name; else a bundled shape; else a model on the
// hub.
ModelSpec find_model_spec(const std::string& name);

}  // namespace keel
