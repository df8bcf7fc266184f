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
inline constexpr int kVitalsDescriptor = 4;

struct Vitals {
  std::atomic<uint64_t> pulse;     // counts while the process runs at all
  std::atomic<uint64_t> progress;  // counts as its work advances
  std::atomic<int64_t> waits;      // for other ranks or for the supervisor, that are going on
  std::array<char, 2048> last_words;
};

// For a parent: new memory, and its view of it, which lasts as long as the process.
std::pair<Descriptor, const Vitals*> create_vitals();

// For a worker: takes the memory up, and starts the pulse. Without this, the rest goes unseen.
void share_vitals();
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
[[noreturn]] void die_saying(const std::string& words);

}  // namespace keel
