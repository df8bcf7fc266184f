// Checks a file that a command is to write, before the work that fills it.
#pragma once

#include <unistd.h>

#include "base/error.h"
#include "base/path.h"

namespace keel {

inline void check_output_file(const Path& file) {
  if (std::error_code ignored; fs::exists(file, ignored) && !fs::is_regular_file(file))
    refuse("{} is a folder or a special file; name a regular file", file);
  if (const Path folder = fs::absolute(file).parent_path(); access((folder / "").c_str(), W_OK | X_OK) != 0)
    refuse("cannot write in {}: {}; name a file in a folder that exists and is yours", folder,
           std::strerror(errno));
}

}  // namespace keel
