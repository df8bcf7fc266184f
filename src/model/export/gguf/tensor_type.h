// The ways in which a GGUF file stores a tensor's numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/weights/dtype.h"

namespace keel::gguf {

// Numbered as in ggml.
enum class TensorType : uint32_t { kF32 = 0, kF16 = 1, kQ8 = 8, kBf16 = 30 };

// Q8_0 stores each block of a row as an F16 scale and a signed byte a number.
inline constexpr int64_t kQ8Block = 32;

// "f16", "q8_0".
std::string_view type_name(TensorType type);
// Takes such a name, or Keel's "float16", in either letter case.
std::optional<TensorType> find_type(std::string_view word);
// The same type in a safetensors file; empty for a quantized one.
std::optional<DType> plain_dtype(TensorType type);
// general.file_type of a file whose matrices have this type.
int64_t file_type(TensorType type);

// For Q8_0, every count of numbers is a whole number of blocks.
int64_t stored_bytes(TensorType type, int64_t count);
// Replaces `stored`. Returns false if a number is too large for the type or is not finite.
bool encode(TensorType type, std::span<const float> numbers, std::string& stored);
void decode(TensorType type, std::string_view stored, std::span<float> numbers);

}  // namespace keel::gguf
