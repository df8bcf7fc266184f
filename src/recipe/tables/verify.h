// Which matrix multiplications of a step are checked.
#pragma once

#include <array>
#include <cstdint>

namespace keel {

enum class Verify : uint8_t { kOff, kSample, kAll };
inline constexpr std::array kVerifyNames = {"off", "sample", "all"};

}  // namespace keel
