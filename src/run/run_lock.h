// The right to change a run's folder.
#pragma once

#include <string>

#include "base/file.h"
#include "run/run_folder.h"

namespace keel {

class RunLock {
 public:
  // Refuses a folder that is still in use after `patience_seconds`.
  explicit RunLock(const RunFolder& run, double patience_seconds = 0);

  // Differs from every other holder's.
  const std::string& token() const { return lock_.token(); }
  // The token of whoever holds the folder now; empty if nobody does. Needs no write access.
  static std::string holder(const RunFolder& run) { return FileLock::holder(run.lock()); }

 private:
  FileLock lock_;
};

}  // namespace keel
