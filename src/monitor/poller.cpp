#include "monitor/poller.h"

#include <utility>

#include "base/console.h"
#include "base/error.h"

namespace keel::monitor {

Poller::Poller(std::string scheduler, std::string source, double pause_seconds, double timeout_seconds,
               std::function<int64_t()> poll)
    : pause_seconds_(pause_seconds),
      timeout_seconds_(timeout_seconds),
      poll_(std::move(poll)),
      health_{std::move(scheduler), std::move(source)} {}

void Poller::start() {
  is_running_ = true;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      poll_once();
      for (Poller* follower : followers_) follower->wake();
      std::unique_lock lock(mutex_);
      woken_.wait_for(lock, stop, std::chrono::duration<double>(pause_seconds_), [&] { return is_due_; });
      is_due_ = false;
    }
    is_running_ = false;
  });
}

void Poller::wake() {
  const std::scoped_lock lock(mutex_);
  is_due_ = true;
  woken_.notify_one();
}

void Poller::poll_once() {
  const Stopwatch polling;
  int64_t skipped = 0;
  std::string error;
  try {
    skipped = poll_();
  } catch (const Stopped&) {
    return;
  } catch (const std::exception& failure) {
    error = printable_line(failure.what());
  }
  if (error != last_error_) {
    const std::string name = health_.scheduler + (health_.scheduler.empty() ? "" : " ") + health_.source;
    if (error.empty()) note("{}: fresh again", name);
    if (!error.empty()) warn("{}: marked as stale: {}", name, error);
    last_error_ = error;
  }
  const std::scoped_lock lock(mutex_);
  ++health_.polls;
  health_.seconds = polling.seconds();
  health_.is_stale = !error.empty();
  if (health_.is_stale) return static_cast<void>(++health_.failures);
  health_.skipped = skipped;
  health_.succeeded_at = unix_seconds();
}

SourceHealth Poller::health() const {
  const std::scoped_lock lock(mutex_);
  SourceHealth health = health_;
  // A file system that hangs cannot be timed out as a command can.
  health.is_stale |= unix_seconds() - health.succeeded_at > pause_seconds_ + timeout_seconds_ + 1;
  return health;
}

}  // namespace keel::monitor
