// The safetensors files of a Hugging Face folder, one or sharded.
#pragma once

#include <vector>

#include "model/hub/needed_files.h"
#include "model/weights/safetensors.h"

namespace keel {

// Refuses a folder with none, giving the command that converts other formats.
std::vector<SafetensorsFile> open_hub_files(const Path& folder);

}  // namespace keel
