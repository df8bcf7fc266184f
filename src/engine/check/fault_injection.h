// For drills: makes a device compute wrongly.
#pragma once

#include "engine/device/device.h"

namespace keel {

// A matrix multiplication, or with `lasts` every one from then on, comes out with a bit flipped.
struct MatmulFault {
  int64_t matmuls_before = 0;
  uint64_t place = 0;
  int bit = 0;  // of an fp32 number; bf16 has the upper sixteen
  bool lasts = false;
};

void inject_fault(Device& device, MatmulFault fault);
// From now on, one product in a hundred has the wrong sign in up to 16 neighbouring numbers, as from a faulty
// vector unit. That is too little for a spike.
void make_flaky(Device& device, uint64_t seed);

// Flips a bit, counted as in an fp32 number, of the one at `place` modulo the tensor's size.
void flip_bit(const Tensor& numbers, uint64_t place, int bit);

}  // namespace keel
