// A trace in any format must be refused, or give sorted jobs with sane figures.
#include <algorithm>

#include "simulate/workload/workload.h"
#include "support/fuzzer.h"
#include "support/scratch_folder.h"

void keel::fuzz(std::string_view input) {
  static const ScratchFolder scratch;
  const Path file = scratch.write("trace", input);
  for (const char* count : {"gpus", "slots"}) {
    try {
      const sim::Workload workload = sim::read_traces({file}, {.count = count});
      const auto is_sane = [](const sim::TraceJob& job) {
        return job.submit >= 0 && job.run > 0 && job.devices > 0;
      };
      if (!std::ranges::all_of(workload.jobs, is_sane) ||
          !std::ranges::is_sorted(workload.jobs, {}, &sim::TraceJob::submit)) {
        fail("a job is out of order or of range");
      }
    } catch (const InputError&) {
      continue;
    }
  }
}
