// How fast a device and its connections are. Each gives the seconds of one operation, as the median of a few
// tries.
#pragma once

#include "engine/comm/group.h"
#include "engine/device/device.h"
#include "run/protocol.h"

namespace keel {

// The forward product of a linear layer and its two gradients, together.
double time_linear(const Device& device, const TimeLinear& request);
// Reading `bytes` and writing as many.
double time_copy(const Device& device, int64_t bytes);
// On a whole tensor of `bytes`, which an exchange both sends to `partner` and receives. All who take part
// must call it.
double time_collective(const Device& device, const Group& group, const TimeCollective& request);

}  // namespace keel
