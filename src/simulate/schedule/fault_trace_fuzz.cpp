// A trace of faults must be refused, or give outages of known nodes that end after they start.
#include "base/error.h"
#include "simulate/schedule/faults.h"
#include "support/scratch_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  static const keel::ScratchFolder scratch;
  const keel::Path file = scratch.write("faults.json", {reinterpret_cast<const char*>(data), size});
  const keel::sim::FaultTrace trace = keel::sim::read_fault_trace(file, 4);
  for (const auto& outage : trace.outages) {
    if (outage.node < 0 || outage.node >= 4 || outage.start < 0 || outage.end <= outage.start ||
        outage.end > trace.span)
      keel::fail("an outage is out of range");
  }
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
