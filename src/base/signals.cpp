#include "base/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "base/error.h"

namespace keel {
namespace {

std::atomic<StopCause> standing_cause = StopCause::kNone;
// When the first SIGINT came, or 0.
std::atomic<int64_t> interrupted_at_milliseconds = 0;
std::atomic<bool> may_end_at_once = true;
std::string stop_file;
std::atomic<int64_t> looked_at_milliseconds = 0;

int64_t now_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000 + 1;
}

void on_signal(int signal) {
  // Wrappers such as `timeout` deliver one signal twice, to the process and to its group.
  constexpr int64_t kEchoMilliseconds = 500;
  if (signal == SIGTERM) request_stop(StopCause::kTerminated);
  request_stop(signal == SIGUSR1 || signal == SIGUSR2 ? StopCause::kTimeLimit : StopCause::kPerson);
  if (signal != SIGINT || !may_end_at_once) return;
  const int64_t now = now_milliseconds();
  int64_t first = 0;
  if (!interrupted_at_milliseconds.compare_exchange_strong(first, now) && now - first > kEchoMilliseconds)
    _exit(kExitStopped);
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) sigaction(signal, &action, nullptr);
  // nohup asks for SIGHUP to stay ignored.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

void outlast_interrupts() { may_end_at_once = false; }

void watch_stop_file(const std::string& file) { stop_file = file; }

void request_stop(StopCause cause) {
  for (StopCause weaker : {StopCause::kNone, StopCause::kTimeLimit})
    standing_cause.compare_exchange_strong(weaker, cause);
}

StopCause stop_cause() {
  constexpr int64_t kLookEveryMilliseconds = 100;
  if (!stop_file.empty() && now_milliseconds() - looked_at_milliseconds > kLookEveryMilliseconds) {
    looked_at_milliseconds = now_milliseconds();
    if (access(stop_file.c_str(), F_OK) == 0) request_stop(StopCause::kPerson);
  }
  return standing_cause;
}

void throw_if_stop_requested() {
  if (stop_requested()) throw Stopped("stopped; run the same command to continue");
}

}  // namespace keel
