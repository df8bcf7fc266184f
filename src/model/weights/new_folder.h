// An export's folder, which nothing takes for a model before it is whole.
#pragma once

#include <functional>
#include <string_view>

#include "base/path.h"

namespace keel {

// Lets `write` fill a folder that then replaces `out`. An empty `out` is filled instead, with the file
// `last` at the end: it may be a mount point, or some shell's working folder.
void write_new_folder(const Path& out, std::string_view last, const std::function<void(const Path&)>& write);

}  // namespace keel
