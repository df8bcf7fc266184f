// A table of runs. It must be refused, or give a positive, finite prediction for every row.
#include <cmath>

#include "plan/runs/run_model.h"
#include "support/fuzzer.h"

void keel::fuzz(std::string_view input) {
  const Calibration& calibration = bundled_calibration();
  for (const PublishedRun& run : parse_run_table(std::string(input), "runs.csv")) {
    const double seconds = RunModel(run.setup, run.place, calibration).predict(calibration).step_seconds;
    if (!std::isfinite(seconds) || seconds <= 0) fail("{} takes {} s", run.place, seconds);
  }
}
