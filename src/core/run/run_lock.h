// The right to change a run's folder. Cluster file systems are often mounted so that a lock holds only on its
// own host, so beside the lock there is a lease: a file that its holder keeps renewing.
#pragma once

#include <string>
#include <thread>

#include "core/base/file.h"
#include "core/run/run_folder.h"

namespace keel {

class RunLock {
 public:
  // Refuses a folder that is still in use after `patience_seconds`. Another host's lease is watched until it
  // is renewed or runs out. A holder that finds its lease taken, as after a long suspension, ends at once.
  explicit RunLock(const RunFolder& run, double patience_seconds = 0);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

  // Differs from every other holder's.
  const std::string& token() const { return token_; }
  // The token of whoever holds the folder now; empty if nobody does. Needs no write access.
  static std::string holder(const RunFolder& run);

 private:
  void take_lease() const;
  void keep_renewing(const std::stop_token& stop) const;

  RunFolder run_;
  FileLock lock_;
  std::string token_;
  std::jthread renewer_;
};

}  // namespace keel
