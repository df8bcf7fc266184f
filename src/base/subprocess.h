// Programs that this process starts, each in a session of its own, so that a terminal's signals reach only
// this one.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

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
  bool has_succeeded() const { return status_ == 0; }

 private:
  pid_t pid_;
  std::optional<int> status_;
};

// A file with no name, for a child's input or output.
Descriptor memory_file(std::string_view content = {});
// Up to its last `bytes`.
std::string read_end(const Descriptor& file, int64_t bytes);
// For `prepare`: gives the child `from` under the number `to`.
void hand_down(int from, int to);

// For `prepare`: keeps the signals from the child that a scheduler sends to all of a job's processes.
void block_stop_signals();

struct CommandResult {
  bool ok = false;
  std::string output;
  std::string complaint;  // how it ended, and its standard error
};

// Runs it in `folder` with `input`, and kills it after `seconds`.
CommandResult run_command(
    const std::vector<std::string>& command, double seconds, std::string_view input = {},
    const Path& folder = ".", const std::function<void()>& prepare = [] {});

}  // namespace keel
