// Writes a run's published status to one file in a thread of its own, so that a folder that is unwritable, or
// that hangs as a network's may, costs one warning and never holds the run up.
#pragma once

#include <functional>
#include <memory>

#include "run/published_status.h"

namespace keel {

class StatusOutlet {
 public:
  using Write = std::function<void(const Path&, const PublishedStatus&)>;

  // A write that takes longer than `patience_seconds` is taken to hang.
  explicit StatusOutlet(Path file, double patience_seconds = 5, Write write = write_published_status);
  StatusOutlet(const StatusOutlet&) = delete;
  StatusOutlet& operator=(const StatusOutlet&) = delete;
  // Waits for the last status to be written, unless that hangs.
  ~StatusOutlet();

  // Replaces any status that still waits for its turn.
  void send(const PublishedStatus& status);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;  // with the thread, which may outlive this object
};

}  // namespace keel
