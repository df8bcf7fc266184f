// A rank's tests of its device and its connections.
#pragma once

#include "engine/comm/groups.h"
#include "engine/device/device.h"
#include "run/results.h"

namespace keel {

// A product of small whole numbers, which any sound device gets exactly right. The host checks it in
// integers.
Check check_known_answer(const Device& device, uint64_t seed);
// A few steps of a small model, against the portable kernels on the CPU in fp32. On CUDA, a step that waits
// for the device more than once fails it.
Check check_training(const Device& device, int64_t threads);
// Each collective in each of the groups. All ranks must call it.
Check check_collectives(const Groups& groups, const Device& device);

}  // namespace keel
