// A trace in any format must be refused, or give sorted jobs with sane figures.
#include <algorithm>

#include "base/error.h"
#include "simulate/workload/workload.h"
#include "support/scratch_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const keel::ScratchFolder scratch;
  const keel::Path file = scratch.write("trace", {reinterpret_cast<const char*>(data), size});
  for (const char* count : {"gpus", "slots"}) {
    try {
      const keel::sim::Workload workload = keel::sim::read_traces({file}, {.count = count});
      const auto is_sane = [](const keel::sim::TraceJob& job) {
        return job.submit >= 0 && job.run > 0 && job.devices > 0;
      };
      if (!std::ranges::all_of(workload.jobs, is_sane) ||
          !std::ranges::is_sorted(workload.jobs, {}, &keel::sim::TraceJob::submit)) {
        keel::fail("a job is out of order or of range");
      }
    } catch (const keel::InputError&) {
      continue;
    }
  }
  return 0;
}
