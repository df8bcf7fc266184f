// Text as a host file and as a site's list of hosts. Each must be refused, or give names that no launcher
// would take for an option or for two words.
#include "layout/hosts.h"

#include "base/error.h"
#include "support/scratch_folder.h"

namespace keel {
namespace {

void check_name(const std::string& name) {
  if (name.empty() || name.front() == '-' || name.find_first_of(" \t\r\n,:;$[]") != std::string::npos)
    fail("a name is unsafe");
}

void check(const Path& file, bool has_ranks) {
  if (!has_ranks) {
    for (const std::string& name : read_host_names(file)) check_name(name);
    return;
  }
  for (const Host& host : read_hosts(file)) {
    check_name(host.name);
    if (host.ranks < 0) fail("a host has fewer than no ranks");
  }
}

}  // namespace
}  // namespace keel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  static const keel::ScratchFolder scratch;
  keel::check(scratch.write("hosts", {reinterpret_cast<const char*>(data), size}), size % 2 == 0);
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
