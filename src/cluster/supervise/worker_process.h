// A keel-worker on this machine, which ends when this object or this process does.
#pragma once

#include <sys/types.h>

#include <optional>
#include <stdexcept>

#include "core/run/channel.h"

namespace keel {

// The worker's process ended unasked.
class WorkerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class WorkerProcess {
 public:
  // Returns at once; the worker loads its libraries meanwhile.
  WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // Waits for the answer. What the worker throws is thrown here.
  Json ask(const char* request, Json arguments);
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  Channel channel_{Descriptor()};
};

}  // namespace keel
