// Each source of data is polled by a thread of its own, so that one that hangs delays no other.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace keel::monitor {

// The newest of something that one thread makes and others read. Never null.
template <class T>
class Latest {
 public:
  std::shared_ptr<const T> get() const {
    const std::scoped_lock lock(mutex_);
    return value_;
  }
  void set(T value) {
    auto next = std::make_shared<const T>(std::move(value));
    const std::scoped_lock lock(mutex_);
    value_.swap(next);
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const T> value_ = std::make_shared<const T>();
};

struct SourceHealth {
  std::string scheduler;
  std::string source;
  int64_t polls = 0;  // that have ended
  int64_t failures = 0;
  int64_t skipped = 0;
  double succeeded_at = 0;
  double seconds = 0;  // of the last poll
  bool is_stale = true;
};

class Poller {
 public:
  // `poll` returns how many records it skipped, and throws if it fails.
  Poller(std::string scheduler, std::string source, double pause_seconds, double timeout_seconds,
         std::function<int64_t()> poll);

  // `follower` polls whenever this one has, without waiting for its own turn. Call it before start().
  void add_follower(Poller& follower) { followers_.push_back(&follower); }
  void start();
  void request_stop() { thread_.request_stop(); }
  bool has_stopped() const { return !is_running_; }
  SourceHealth health() const;

 private:
  void poll_once();
  void wake();

  double pause_seconds_;
  double timeout_seconds_;
  std::function<int64_t()> poll_;
  std::vector<Poller*> followers_;
  std::string last_error_;
  mutable std::mutex mutex_;
  std::condition_variable_any woken_;
  bool is_due_ = false;
  SourceHealth health_;
  std::atomic<bool> is_running_ = false;
  std::jthread thread_;
};

}  // namespace keel::monitor
