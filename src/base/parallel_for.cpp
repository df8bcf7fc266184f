#include "base/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/console.h"
#include "base/signals.h"

namespace keel {

void parallel_for(size_t count, int64_t threads, const std::function<void(size_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        throw_if_stop_requested();
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> others;
    for (int64_t i = 1; i < std::min(std::ssize(errors), threads); ++i) others.emplace_back(take_turns);
    take_turns();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void parallel_for(size_t count, int64_t threads, const std::string& label,
                  const std::function<void(size_t)>& work) {
  Progress progress(label);
  std::mutex mutex;
  size_t done = 0;
  parallel_for(count, threads, [&](size_t i) {
    work(i);
    const std::scoped_lock lock(mutex);
    ++done;
    progress.update(static_cast<double>(done) / static_cast<double>(count),
                    fmt::format("{} of {}", done, count));
  });
}

}  // namespace keel
