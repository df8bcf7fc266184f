// The plain numbers that kernels take beside their tensors.
#pragma once

#include <cstdint>

#include "model/sublayers/cost.h"

namespace keel {

// One AdamW update, as PyTorch defines it.
struct AdamStep {
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double decay_factor = 1;     // 1 - lr * weight_decay
  double step_size = 0;        // lr / (1 - beta1^step)
  double root_correction = 1;  // sqrt(1 - beta2^step)
};

// Is added to the squared length of a query or key of the delta rule.
inline constexpr float kUnitLengthEps = 1e-6F;

// A dropout mask comes from counters. With mix(x) being x ^= x >> 16, x *= A, x ^= x >> 15, x *= B, x ^= x >>
// 15 in 32 bits, an element is dropped if mix(mix(token key ^ site key) + column * Step) is below rate *
// 2^32. The constants are below 2^31, so that the products fit the signed integers that ATen has on every
// device.
inline constexpr uint32_t kMixA = 0x21F0AAAD;
inline constexpr uint32_t kMixB = 0x735A2D97;
inline constexpr uint32_t kMixStep = 0x61C88647;

constexpr uint32_t dropout_threshold(double rate) { return static_cast<uint32_t>(rate * 0x1p32); }

}  // namespace keel
