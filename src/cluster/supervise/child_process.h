// A program that this process started, in a session of its own, so that a terminal's signals reach only the
// supervisor.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/file.h"

namespace keel {

class ChildProcess {
 public:
  // `prepare` runs in the child, just before the program does.
  ChildProcess(const std::vector<std::string>& command, const std::function<void()>& prepare);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Kills it, and its process group.
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  // Waits up to `seconds` for its end, and says how that came: "exited with status 1". Empty if it still
  // runs.
  std::optional<std::string> await_end(double seconds);

 private:
  pid_t pid_;
  std::optional<std::string> end_;
};

// A keel-worker that takes requests on `socket`, and ends when this process does.
std::unique_ptr<ChildProcess> start_worker(const Descriptor& socket);

}  // namespace keel
