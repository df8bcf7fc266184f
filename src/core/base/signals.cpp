#include "core/base/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "core/base/error.h"

namespace keel {
namespace {

// When the first signal came, or 0.
std::atomic<int64_t> requested_at_milliseconds = 0;

void on_signal(int signal) {
  // Wrappers such as `timeout` deliver one signal twice, to the process and to its group.
  constexpr int64_t kEchoMilliseconds = 500;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000 + 1;
  int64_t first = 0;
  if (requested_at_milliseconds.compare_exchange_strong(first, now)) return;
  if (signal == SIGINT && now - first > kEchoMilliseconds) _exit(kExitStopped);
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // nohup asks for SIGHUP to stay ignored.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool stop_requested() { return requested_at_milliseconds != 0; }

void throw_if_stop_requested() {
  if (stop_requested()) throw Stopped("stopped; run the same command to continue");
}

}  // namespace keel
