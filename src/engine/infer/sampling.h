// Chooses the next token from logits.
#pragma once

#include <cstdint>
#include <span>

#include "run/results.h"

namespace keel {

// `draw` is uniform in [0, 1).
int32_t choose_token(std::span<const float> logits, const Sampling& sampling, double draw);

}  // namespace keel
