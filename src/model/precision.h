// The number format that a model computes in.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace keel {

enum class Precision : uint8_t { kFp32, kBf16, kAuto };

// As a recipe spells them, in the same order.
inline constexpr std::array kPrecisionNames = {"fp32", "bf16", "auto"};
inline std::string precision_name(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

// What "auto" means on a device. `has_bf16` is for an accelerator that multiplies in it.
constexpr Precision resolved(Precision precision, bool has_bf16) {
  if (precision != Precision::kAuto) return precision;
  return has_bf16 ? Precision::kBf16 : Precision::kFp32;
}

}  // namespace keel
