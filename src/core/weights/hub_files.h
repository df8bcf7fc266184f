// The safetensors files of a Hugging Face folder, one or sharded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/weights/safetensors.h"

namespace keel {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";

// Refuses a folder with none, giving the command that converts other formats.
std::vector<SafetensorsFile> open_hub_files(const Path& folder);

}  // namespace keel
