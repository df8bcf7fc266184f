// How the best layout's speed changes with the number of devices.
#pragma once

#include "plan/search.h"

namespace keel {

struct ScalingPoint {
  int64_t global_batch = 0;
  Candidate best;
  double tokens_per_second = 0;
  double efficiency = 0;  // of a device, over that at the first point
};

// From a sixteenth of the request's devices to eight times as many, by doubling, where the cluster has them
// and a layout fits. Weak scaling keeps the batch of each device, and strong scaling the global batch.
std::vector<ScalingPoint> scaling_curve(const Platform& platform, const PlanRequest& request, bool is_weak);

}  // namespace keel
