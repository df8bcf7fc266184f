// The number formats that weights are stored in.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace keel {

enum class DType : uint8_t { kFloat32, kFloat16, kBfloat16 };

constexpr int64_t dtype_bytes(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }
// "float32", as in config.json and a recipe.
std::string_view dtype_name(DType dtype);
// "F32", as in a safetensors header.
std::string_view dtype_code(DType dtype);
// Takes a name or a code.
std::optional<DType> find_dtype(std::string_view word);

// Converts `out.size()` stored numbers.
void to_float32(DType dtype, const void* stored, std::span<float> out);
// Rounds to the nearest, ties to even. Returns false if a number is too large for `dtype` or is not finite.
bool from_float32(DType dtype, std::span<const float> numbers, void* stored);

}  // namespace keel
