#include "core/run/run_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <fstream>

#include "core/base/console.h"
#include "core/base/error.h"
#include "core/base/signals.h"
#include "core/base/system.h"

namespace keel {
namespace {

constexpr std::chrono::seconds kRenewal{2};
constexpr double kLeaseSeconds = 60;

struct Lease {
  std::string token;  // "HOST PID TIME"
  double renewed_at = 0;

  std::string host() const { return token.substr(0, token.find(' ')); }
  // On its own host the lock tells, and does so at once.
  bool may_be_held_elsewhere() const {
    return host() != host_name() && unix_seconds() - renewed_at < kLeaseSeconds;
  }
};

Lease read_lease(const RunFolder& run) {
  Lease lease;
  // Opening a file is what makes NFS look at it again.
  std::ifstream file(run.lease());
  std::getline(file, lease.token);
  if (struct stat facts{}; file.is_open() && stat(run.lease().c_str(), &facts) == 0) {
    lease.renewed_at =
        static_cast<double>(facts.st_mtim.tv_sec) + 1e-9 * static_cast<double>(facts.st_mtim.tv_nsec);
  }
  return lease;
}

[[noreturn]] void refuse_sharing(const RunFolder& run) {
  const std::string host = read_lease(run).host();
  refuse("another keel train is using {}{}; watch it with `keel status`, or end it with `keel stop`",
         run.path(), host.empty() ? "" : " from " + host);
}

FileLock take_lock(const RunFolder& run, double patience_seconds) {
  for (const Stopwatch waiting; waiting.seconds() < patience_seconds && !RunLock::holder(run).empty();)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::optional<FileLock> lock = FileLock::try_acquire(run.lock());
  if (!lock) refuse_sharing(run);
  return std::move(*lock);
}

}  // namespace

RunLock::RunLock(const RunFolder& run, double patience_seconds)
    : run_(run),
      lock_(take_lock(run, patience_seconds)),
      token_(fmt::format("{} {} {:.6f}", host_name(), getpid(), unix_seconds())) {
  take_lease();
  renewer_ = std::jthread([this](const std::stop_token& stop) { keep_renewing(stop); });
}

void RunLock::take_lease() const {
  const Lease first = read_lease(run_);
  if (first.may_be_held_elsewhere())
    note("{} was just in use from {}; waiting to see whether it still is", run_.path(), first.host());
  for (Lease lease = first; lease.may_be_held_elsewhere(); lease = read_lease(run_)) {
    if (lease.renewed_at != first.renewed_at) refuse_sharing(run_);
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  if (first.renewed_at > 0) fs::remove(run_.lease());
  const Descriptor file(open(run_.lease().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno == EEXIST) refuse_sharing(run_);
  if (!file) fail_system("cannot create {}", run_.lease());
  write_all(file.get(), token_ + "\n", run_.lease());
}

void RunLock::keep_renewing(const std::stop_token& stop) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  while (!sleep.wait_for(lock, stop, kRenewal, [&] { return stop.stop_requested(); })) {
    if (const Lease lease = read_lease(run_); !lease.token.empty() && lease.token != token_) {
      note("error: a keel train on {} has taken {} over, so this one ends", lease.host(), run_.path());
      _exit(kExitFailure);
    }
    utimensat(AT_FDCWD, run_.lease().c_str(), nullptr, 0);
  }
}

RunLock::~RunLock() {
  renewer_ = {};
  if (read_lease(run_).token == token_) unlink(run_.lease().c_str());
}

std::string RunLock::holder(const RunFolder& run) {
  const bool is_locked = FileLock::is_held(run.lock());
  const Lease lease = read_lease(run);
  if (!is_locked && !lease.may_be_held_elsewhere()) return {};
  return lease.token.empty() ? "starting" : lease.token;
}

}  // namespace keel
