#include "supervise/record/status_outlet.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/console.h"

namespace keel {

struct StatusOutlet::Shared {
  Path file;
  double patience_seconds = 0;
  Write write;
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<PublishedStatus> waiting;
  std::optional<Stopwatch> writing;
  bool is_closed = false;
  bool has_warned = false;

  bool hangs() const { return writing && writing->seconds() > patience_seconds; }
  void complain_of_hanging() { complain(fmt::format("{} does not answer", file.parent_path())); }
  void complain(const std::string& problem) {
    // Once it is closed, the process may be ending.
    if (!std::exchange(has_warned, true) && !is_closed)
      warn("{}; the run goes on, but an exporter will not see it there", problem);
  }

  void serve() {
    for (std::unique_lock lock(mutex);;) {
      changed.wait(lock, [&] { return waiting || is_closed; });
      if (is_closed) return;
      const PublishedStatus status = *std::exchange(waiting, {});
      writing.emplace();
      lock.unlock();
      std::string problem;
      try {
        write(file, status);
      } catch (const std::exception& error) {
        problem = error.what();
      }
      lock.lock();
      if (!problem.empty()) complain(problem);
      writing.reset();
      changed.notify_all();
    }
  }
};

StatusOutlet::StatusOutlet(Path file, double patience_seconds, Write write)
    : shared_(std::make_shared<Shared>(std::move(file), patience_seconds, std::move(write))) {
  std::thread([shared = shared_] { shared->serve(); }).detach();
}

StatusOutlet::~StatusOutlet() {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  while ((shared.waiting || shared.writing) && !shared.hangs())
    shared.changed.wait_for(lock, std::chrono::milliseconds(50));
  if (shared.hangs()) shared.complain_of_hanging();
  shared.is_closed = true;
  shared.changed.notify_all();
}

void StatusOutlet::send(const PublishedStatus& status) {
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->hangs()) shared_->complain_of_hanging();
  shared_->waiting = status;
  shared_->changed.notify_all();
}

}  // namespace keel
