// What this host's kernel reports while a worker runs.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace keel {

class KernelLog {
 public:
  // Follows /dev/kmsg, or the file that KEEL_KERNEL_LOG names, from its present end.
  KernelLog();

  bool is_readable() const { return static_cast<bool>(file_); }
  // The new lines that bear on failures.
  const std::vector<std::string>& lines();
  // Whether the kernel killed that process, or one of this control group, for lack of memory.
  bool ran_out_of_memory(int64_t pid);

 private:
  Descriptor file_;
  std::string unfinished_;
  std::vector<std::string> lines_;
  int64_t earlier_memory_kills_;
};

}  // namespace keel
