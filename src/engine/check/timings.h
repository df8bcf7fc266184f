// How fast a device and its connections are. Each gives the seconds of one operation, as the median of a few
// tries.
#pragma once

#include "engine/comm/group.h"
#include "engine/device/device.h"

namespace keel {

// The forward product of a linear layer and its two gradients, together.
double time_linear(const Device& device, int64_t tokens, int64_t inputs, int64_t outputs);
// Reading `bytes` and writing as many.
double time_copy(const Device& device, int64_t bytes);
// On a whole tensor of `bytes`, which an exchange both sends to `partner` and receives. All who take part
// must call it.
double time_collective(const Device& device, const Group& group, Call::Kind kind, int64_t bytes,
                       int64_t partner);

}  // namespace keel
