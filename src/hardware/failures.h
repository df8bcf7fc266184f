// The one failure model, for checkpoint intervals, finish dates and simulated losses alike. Devices fail
// independently at a constant rate, and any failure stops the whole job.
#pragma once

#include <cstdint>

namespace keel {

struct FailureModel {
  // Llama 3's pre-training saw 419 unplanned stops in 54 days on 16,384 GPUs (arXiv 2407.21783, Table 5).
  static constexpr double kLlama3DeviceHours = 16384.0 * 54 * 24 / 419;

  // Device hours between failures, whatever their cause. 0: nothing ever fails.
  double device_mtbf_hours = kLlama3DeviceHours;
  // How long a failed node is out of service. The job goes on with a spare.
  double repair_hours = 24;
  // From a failure to the first step after it: noticing, relaunching and loading the checkpoint.
  double restart_seconds = 300;

  // The mean time between a job's failures. Infinite if nothing fails.
  double mtbf_seconds(int64_t devices) const;
};

// The work between two checkpoints that loses least time, where a checkpoint stalls the job for
// `save_seconds`: Young's sqrt(2 * save * mtbf), with Daly's higher-order terms. Infinite if `mtbf_seconds`
// is.
double checkpoint_interval_seconds(double mtbf_seconds, double save_seconds);

// The expected share of the wall clock, from 0 to 1, that goes into work that is kept. Failures may also
// strike during a save or a restart.
double effective_time(double mtbf_seconds, double interval_seconds, double save_seconds,
                      double restart_seconds);

}  // namespace keel
