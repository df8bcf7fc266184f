// A lock is a lease: a file that its holder creates exclusively and keeps renewing. The system's own lock
// only adds that a holder on this host is known to have ended at once, whatever container it was in.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/signals.h"
#include "base/system.h"
#include "base/units.h"

namespace keel {
namespace {

constexpr std::chrono::seconds kRenewal{2};
constexpr double kLeaseSeconds = 60;

// ".lock" has ".lease", and "a.lock" has "a.lease".
Path lease_path(const Path& lock) {
  const std::string& name = lock.native();
  return name.substr(0, name.size() - (name.ends_with("lock") ? 4 : 0)) + "lease";
}

// 0 if there is no such file. Opening a file is what makes NFS look at it again.
double modified_at(const Path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if ((file ? fstat(file.get(), &facts) : stat(path.c_str(), &facts)) != 0) return 0;
  return static_cast<double>(facts.st_mtim.tv_sec) + 1e-9 * static_cast<double>(facts.st_mtim.tv_nsec);
}

bool is_recent(double time) { return unix_seconds() - time < kLeaseSeconds; }

// In ticks since the boot, which tells a process from a later one with its id. Empty if it has ended.
std::string process_start(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  if (!(fields >> field) || field == "Z") return {};
  for (int number = 4; number <= 22; ++number) fields >> field;
  return field;
}

// Unlike flock, an open file description lock can be tested without being taken.
bool control_system_lock(const Descriptor& file, int command, struct flock& lock) {
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return fcntl(file.get(), command, &lock) == 0;
}

// False also where the file system has no locks.
bool has_system_lock(const Path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock{};
  return file && control_system_lock(file, F_OFD_GETLK, lock) && lock.l_type != F_UNLCK;
}

// For the holder of the lease. Empty where the file system has no locks.
Descriptor take_system_lock(const Path& path) {
  // The lock of a dead NFS client stays with the old file.
  if (has_system_lock(path)) unlink(path.c_str());
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  struct flock lock{};
  if (file && control_system_lock(file, F_OFD_SETLK, lock)) return file;
  unlink(path.c_str());
  return {};
}

struct Lease {
  explicit Lease(const Path& lock) : renewed_at(modified_at(lease_path(lock))) {
    std::getline(std::ifstream(lease_path(lock)), token);
    std::string time;
    std::istringstream(token) >> host >> pid >> time >> start;
  }

  bool exists() const { return renewed_at > 0; }
  bool is_local() const { return host == host_name(); }
  bool has_live_process() const {
    if (!is_local() || start.empty()) return false;
    if (const std::string seen = process_start(pid); !seen.empty()) return seen == start;
    // /proc may hide other users' processes.
    return kill(pid, 0) != 0 && errno == EPERM && is_recent(renewed_at);
  }
  bool operator==(const Lease&) const = default;

  double renewed_at;
  std::string token;  // "HOST PID TIME START"
  std::string host;
  pid_t pid = 0;
  std::string start;
};

bool is_in_force(const Lease& lease, const Path& lock) {
  if (!lease.exists()) return has_system_lock(lock) && is_recent(modified_at(lock));
  if (lease.has_live_process()) return true;
  return is_recent(lease.renewed_at) && (!lease.is_local() || has_system_lock(lock));
}

// Of several who find a lease lapsed, none must remove the one that another has put in its place.
void remove_lapsed(const Lease& lapsed, const Path& lock) {
  const Path turn = lease_path(lock) += ".ending";
  if (!is_recent(modified_at(turn))) rmdir(turn.c_str());
  if (mkdir(turn.c_str(), 0777) != 0) {
    if (errno == EEXIST) return;
    fail_system("cannot create {}", turn);
  }
  const bool is_removed = Lease(lock) != lapsed || unlink(lease_path(lock).c_str()) == 0;
  const int code = errno;
  rmdir(turn.c_str());
  if (!is_removed) fail("cannot remove {}: {}", lease_path(lock), std::strerror(code));
  remove_partial_files(fs::absolute(lock).parent_path(), lapsed.host, lapsed.pid);
}

bool create_lease(const Path& lock, const std::string& token) {
  const Path path = lease_path(lock);
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno == EEXIST) return false;
  if (!file) fail_system("cannot create {}", path);
  try {
    write_all(file.get(), token + "\n", path);
  } catch (const std::runtime_error&) {
    unlink(path.c_str());
    throw;
  }
  return true;
}

}  // namespace

class FileLock::Holding {
 public:
  Holding(Path path, std::string token)
      : path_(std::move(path)),
        lease_(lease_path(path_)),
        token_(std::move(token)),
        system_lock_(take_system_lock(path_)),
        renewer_([this](const std::stop_token& stop) { keep_renewing(stop); }) {}
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;
  ~Holding() {
    renewer_ = {};
    if (Lease(path_).token != token_) return;
    system_lock_ = {};
    unlink(path_.c_str());
    unlink(lease_.c_str());
  }

  const std::string& token() const { return token_; }

 private:
  bool has_own_lease() const {
    std::array<char, 512> line{};
    const Descriptor file(open(lease_.c_str(), O_RDONLY | O_CLOEXEC));
    return file && read(file.get(), line.data(), line.size() - 1) > 0 &&
           std::string_view(line.data(), std::strcspn(line.data(), "\n")) == token_;
  }

  // Allocates nothing while all is well, since malloc would reserve 64 MiB of addresses for this thread.
  void keep_renewing(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    for (double renewed_at = unix_seconds();
         !sleep_.wait_for(lock, stop, kRenewal, [&] { return stop.stop_requested(); });
         renewed_at = unix_seconds()) {
      // During a long suspension, another holder may have come and gone.
      if (!has_own_lease()) end_if_taken(renewed_at);
      utimensat(AT_FDCWD, lease_.c_str(), nullptr, 0);
    }
  }

  void end_if_taken(double renewed_at) const {
    const Lease lease(path_);
    if (lease.token == token_ || (lease.token.empty() && is_recent(renewed_at))) return;
    note("error: a keel command{} has taken {} over, so this one ends",
         lease.host.empty() ? "" : " on " + lease.host, path_);
    _exit(kExitFailure);
  }

  Path path_;
  Path lease_;
  std::string token_;
  Descriptor system_lock_;
  std::condition_variable_any sleep_;
  std::jthread renewer_;
};

FileLock::FileLock(std::unique_ptr<Holding> holding) : holding_(std::move(holding)) {}
FileLock::FileLock(FileLock&& other) noexcept = default;
FileLock& FileLock::operator=(FileLock&& other) noexcept = default;
FileLock::~FileLock() = default;

const std::string& FileLock::token() const { return holding_->token(); }

std::optional<FileLock> FileLock::try_acquire(const Path& path) {
  const Lease lease(path);
  if (is_in_force(lease, path)) return {};
  if (lease.exists()) remove_lapsed(lease, path);
  std::string token =
      fmt::format("{} {} {:.6f} {}", host_name(), getpid(), unix_seconds(), process_start(getpid()));
  if (!create_lease(path, token)) return {};
  return FileLock(std::make_unique<Holding>(path, std::move(token)));
}

std::optional<FileLock> FileLock::acquire_unless_in_use(const Path& path) {
  const Lease first(path);
  const auto is_in_doubt = [&] {
    return first.exists() && !first.is_local() && is_recent(first.renewed_at) && Lease(path) == first;
  };
  if (is_in_doubt() && !first.host.empty())
    note("{} was just in use from {}; waiting to see whether it still is", path, first.host);
  while (is_in_doubt()) {
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  // A holder that has finished meanwhile may have removed its folder.
  if (first.exists()) fs::create_directories(fs::absolute(path).parent_path());
  return try_acquire(path);
}

FileLock FileLock::acquire(const Path& path) {
  while (true) {
    if (std::optional<FileLock> lock = try_acquire(path)) return std::move(*lock);
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

std::string FileLock::holder(const Path& path) {
  const Lease lease(path);
  if (!is_in_force(lease, path)) return {};
  return lease.token.empty() ? "unknown" : lease.token;
}

}  // namespace keel
