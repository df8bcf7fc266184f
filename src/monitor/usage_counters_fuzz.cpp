// The exporter's state. It must be refused, or survive being written and read again.
#include "monitor/usage_counters.h"

#include "base/error.h"
#include "support/scratch_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const keel::ScratchFolder scratch;
  const keel::Path file = scratch.write("state.json", {reinterpret_cast<const char*>(data), size});
  keel::monitor::UsageCounters counters;
  try {
    counters = keel::monitor::read_usage_counters(file);
  } catch (const keel::InputError&) {
    return 0;
  }
  keel::monitor::write_usage_counters(file, counters);
  if (keel::monitor::read_usage_counters(file).totals != counters.totals) keel::fail("it changed on the way");
  return 0;
}
