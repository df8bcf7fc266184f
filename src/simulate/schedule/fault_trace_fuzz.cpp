// A trace of faults must be refused, or give outages of known nodes that end after they start.
#include "simulate/schedule/faults.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

void keel::fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  const Path file = scratch.write("faults.json", input);
  const sim::FaultTrace trace = sim::read_fault_trace(file, 4);
  for (const auto& outage : trace.outages) {
    if (outage.node < 0 || outage.node >= 4 || outage.start < 0 || outage.end <= outage.start ||
        outage.end > trace.span)
      fail("an outage is out of range");
  }
}
