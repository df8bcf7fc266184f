#include "run/run_lock.h"

#include <thread>

#include "base/error.h"
#include "base/units.h"

namespace keel {
namespace {

FileLock take_lock(const RunFolder& run, double patience_seconds) {
  for (const Stopwatch waiting; waiting.seconds() < patience_seconds && FileLock::is_held(run.lock());)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::optional<FileLock> lock = FileLock::acquire_unless_in_use(run.lock());
  if (lock) return std::move(*lock);
  const std::string holder = RunLock::holder(run);
  const size_t host_end = holder.find(' ');
  refuse("another keel train is using {}{}; watch it with `keel status`, or end it with `keel stop`",
         run.path(), host_end == std::string::npos ? "" : " from " + holder.substr(0, host_end));
}

}  // namespace

RunLock::RunLock(const RunFolder& run, double patience_seconds) : lock_(take_lock(run, patience_seconds)) {}

}  // namespace keel
