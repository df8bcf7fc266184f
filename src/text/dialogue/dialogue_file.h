// Tells a file of dialogues from one of text, where the user has no way to say which it is.
#pragma once

#include "base/path.h"

namespace keel {

// Whether the first record is a dialogue and has no "text" field.
bool holds_dialogues(const Path& file);

}  // namespace keel
