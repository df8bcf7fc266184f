// A table of runs. It must be refused, or give a positive, finite prediction for every row.
#include <cmath>

#include "base/error.h"
#include "plan/runs/run_model.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  const keel::Calibration& calibration = keel::bundled_calibration();
  for (const keel::PublishedRun& run : keel::parse_run_table(std::string(data, data + size), "runs.csv")) {
    const double seconds =
        keel::RunModel(run.setup, run.place, calibration).predict(calibration).step_seconds;
    if (!std::isfinite(seconds) || seconds <= 0) keel::fail("{} takes {} s", run.place, seconds);
  }
  return 0;
} catch (const keel::InputError&) {
  return 0;
}
