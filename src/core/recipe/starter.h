// The commented recipe that `keel init` writes.
#pragma once

#include <string>
#include <vector>

#include "core/base/path.h"

namespace keel {

struct Starter {
  std::string model = "HuggingFaceTB/SmolLM2-135M";  // a hub name, or a path from the working folder
  std::vector<std::string> data;                     // a source each: files, folders or globs, likewise
  bool chat = false;
  bool lora = false;
};

// Its paths are made relative to `file`, where it is to be saved.
std::string starter_recipe(const Starter& starter, const Path& file);

}  // namespace keel
