// The file that a blob is written to while it arrives. Each process has its own, since a lock need not keep
// others out: Lustre mounted with `localflock` locks within one host, and without `flock` not at all.
#pragma once

#include <cstdint>
#include <vector>

#include "base/path.h"

namespace keel {

class PartialBlob {
 public:
  explicit PartialBlob(Path blob);

  // BLOB.keel-HOST-PID.incomplete
  const Path& path() const { return path_; }
  // Starts this file as the longest part of at most `most_bytes` that any process has received, and returns
  // its size. A part whose writer may be alive is copied.
  int64_t resume(int64_t most_bytes) const;
  // The size of that part, if it needs no copy and so no more room.
  int64_t reusable_bytes(int64_t most_bytes) const;
  // Once the blob is whole, removes this file and the others.
  void remove_all() const;

 private:
  struct Found {
    Path path;
    int64_t bytes = 0;
    bool is_abandoned = false;
  };
  std::vector<Found> find_all() const;
  Found longest(int64_t most_bytes) const;

  Path blob_;
  std::string host_prefix_;  // of the names that this host gives
  Path path_;
};

}  // namespace keel
