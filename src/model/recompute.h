// How much of a block's forward pass is computed again in the backward pass instead of being kept.
#pragma once

#include <array>
#include <cstdint>

namespace keel {

enum class Recompute : uint8_t { kNone, kSelective, kFull };

// As a recipe spells them, in the same order.
inline constexpr std::array kRecomputeNames = {"none", "selective", "full"};

}  // namespace keel
