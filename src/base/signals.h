// Turns Ctrl-C, SIGTERM, a closed terminal and the like into a request that long work polls.
#pragma once

#include <cstdint>
#include <string>

namespace keel {

enum class StopCause : uint8_t {
  kNone,
  kPerson,      // Ctrl-C, a closed terminal or the stop file
  kTerminated,  // SIGTERM, which may come from a person or from a scheduler
  kTimeLimit,   // SIGUSR1 and SIGUSR2, by which schedulers warn of it
};

// The first such signal sets the request. A second Ctrl-C ends the process at once with status 75, which is
// safe because everything stored is written atomically.
void catch_stop_signals();
// For a process whose SIGINTs come from a scheduler or a launcher: a second one is only a request too.
void outlast_interrupts();
// From now on, this file's existence is a request too. Call it from the only thread.
void watch_stop_file(const std::string& file);
// The first cause stands, but a time limit gives way to any other, as when a job is cancelled during its last
// save.
void request_stop(StopCause cause);

StopCause stop_cause();
inline bool stop_requested() { return stop_cause() != StopCause::kNone; }
// Throws Stopped if a stop was requested.
void throw_if_stop_requested();

}  // namespace keel
