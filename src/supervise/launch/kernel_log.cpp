#include "supervise/launch/kernel_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "base/system.h"
#include "supervise/launch/failure.h"

namespace keel {
namespace {
constexpr std::string_view kKilled = "Killed process ";
}  // namespace

KernelLog::KernelLog()
    : file_(open(environment("KEEL_KERNEL_LOG").value_or("/dev/kmsg").c_str(),
                 O_RDONLY | O_NONBLOCK | O_CLOEXEC)),
      earlier_memory_kills_(memory_kills()) {
  lseek(file_.get(), 0, SEEK_END);
}

const std::vector<std::string>& KernelLog::lines() {
  constexpr size_t kMostLines = 200;
  std::array<char, 8192> buffer{};
  for (ssize_t count = 1; count > 0 || (count < 0 && errno == EPIPE);) {
    // EPIPE means that the kernel has overwritten some.
    count = read(file_.get(), buffer.data(), buffer.size());
    for (const char c : std::string_view(buffer.data(), std::max<ssize_t>(count, 0))) {
      if (c != '\n' && unfinished_.size() < buffer.size()) unfinished_ += c;
      if (c != '\n') continue;
      const std::string line = std::exchange(unfinished_, {});
      if (!has_failure_signature(line) && !contains(line, kKilled)) continue;
      // The first lines tend to have the cause, and the last ones the end.
      if (lines_.size() == kMostLines) lines_.erase(lines_.begin() + kMostLines / 2);
      lines_.push_back(line);
    }
  }
  return lines_;
}

bool KernelLog::ran_out_of_memory(int64_t pid) {
  const std::string words = fmt::format("{}{} ", kKilled, pid);
  return memory_kills() > earlier_memory_kills_ ||
         std::ranges::any_of(lines(), [&](const std::string& line) { return contains(line, words); });
}

}  // namespace keel
