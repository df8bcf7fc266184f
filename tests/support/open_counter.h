// For tests and benchmarks.
#pragma once

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/file.h"

namespace keel {

// Counts how often the files in a folder are opened, as the kernel sees it.
class OpenCounter {
 public:
  struct Counts {
    std::map<std::string, int64_t> by_name;
    int64_t total = 0;
    int64_t most_at_once = 0;
  };

  explicit OpenCounter(const Path& folder) : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
    if (!events_ || inotify_add_watch(events_.get(), folder.c_str(), IN_OPEN | IN_CLOSE) < 0)
      fail_system("cannot watch {}", folder);
  }

  // The kernel keeps some thousands of events between two calls.
  const Counts& counts() {
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(events_.get(), buffer.data(), buffer.size())) > 0;) {
      inotify_event event{};
      for (size_t at = 0; std::cmp_less(at, size); at += sizeof event + event.len) {
        std::memcpy(&event, &buffer.at(at), sizeof event);
        if ((event.mask & IN_Q_OVERFLOW) != 0) fail("too many files were opened to count them");
        if (event.len == 0) continue;
        const bool opens = (event.mask & IN_OPEN) != 0;
        open_ += opens ? 1 : -1;
        if (!opens) continue;
        ++counts_.by_name[&buffer.at(at + sizeof event)];
        ++counts_.total;
        counts_.most_at_once = std::max(counts_.most_at_once, open_);
      }
    }
    return counts_;
  }

 private:
  Descriptor events_;
  int64_t open_ = 0;
  Counts counts_;
};

}  // namespace keel
