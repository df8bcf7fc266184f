// A recipe as it would be written if its overrides were in the file.
#pragma once

#include "recipe/setting.h"

namespace keel {

// Of keys that exclude each other, such as train.steps and train.epochs, only an override's is left.
Setting overridden(const std::string& text, const std::vector<std::string>& overrides);

}  // namespace keel
