// A worker's signs of life, in memory that it shares with its parent, who can read them however stuck the
// worker is.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "base/file.h"

namespace keel {

// Where a worker finds that memory.
inline constexpr int kHeartbeatDescriptor = 4;

struct Heartbeat {
  std::atomic<uint64_t> beats;     // counts while the process runs at all
  std::atomic<uint64_t> progress;  // counts as its work advances
  std::atomic<int64_t> waits;      // for other ranks or for the supervisor, that are going on
  std::array<char, 2048> fatal_error;
};

// For a parent: new memory, and its view of it, which lasts as long as the process.
std::pair<Descriptor, const Heartbeat*> create_heartbeat();

// For a worker: takes the memory up, and starts the beats. Without this, the rest goes unseen.
void start_heartbeat();
void note_progress();
// Counts as a wait while it lasts, and as progress at its end.
class Waiting {
 public:
  Waiting();
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();
};
// Ends the worker from any thread, and has its parent report why.
[[noreturn]] void exit_with_error(const std::string& message);

}  // namespace keel
