// For what a command finds each time that it opens the same file.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "base/console.h"

namespace keel {

// Prints `line` unless this process already has. Safe from several threads.
inline void note_once(const std::string& line) {
  static std::mutex mutex;
  static std::set<std::string> printed;
  const std::scoped_lock lock(mutex);
  if (printed.insert(line).second) print_note(line);
}

}  // namespace keel
