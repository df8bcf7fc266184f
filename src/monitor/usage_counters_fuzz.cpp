// The exporter's state. It must be refused, or survive being written and read again.
#include "monitor/usage_counters.h"

#include "support/fuzzer.h"
#include "support/scratch_folder.h"

void keel::fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  const Path file = scratch.write("state.json", input);
  const monitor::UsageCounters counters = monitor::read_usage_counters(file);
  must_accept([&] {
    monitor::write_usage_counters(file, counters);
    if (monitor::read_usage_counters(file).totals != counters.totals) fail("it changed on the way");
  });
}
