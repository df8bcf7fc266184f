#include "model/export/gguf/tensor_type.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/strings.h"

namespace keel::gguf {
namespace {

struct TypeFacts {
  TensorType type;
  std::string_view name;
  int64_t file_type;
  std::optional<DType> plain;
};

constexpr std::array<TypeFacts, 4> kTypes = {{{TensorType::kF32, "f32", 0, DType::kFloat32},
                                              {TensorType::kF16, "f16", 1, DType::kFloat16},
                                              {TensorType::kQ8, "q8_0", 7, std::nullopt},
                                              {TensorType::kBf16, "bf16", 32, DType::kBfloat16}}};
constexpr int64_t kScaleBytes = 2;

const TypeFacts& facts_of(TensorType type) { return *std::ranges::find(kTypes, type, &TypeFacts::type); }

bool quantize_block(std::span<const float> numbers, char* stored) {
  float largest = 0;
  for (const float number : numbers) {
    if (!std::isfinite(number)) return false;
    largest = std::max(largest, std::abs(number));
  }
  const float scale = largest / 127;
  // llama.cpp's quantizer multiplies by the inverse of the unrounded scale, so the same bytes need the same.
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  std::ranges::transform(numbers, stored + kScaleBytes, [=](float number) {
    // Halves round away from zero. The sum is exact in double precision.
    const double steps = number * inverse;
    return static_cast<char>(static_cast<int>(steps + std::copysign(0.5, steps)));
  });
  return from_float32(DType::kFloat16, {&scale, 1}, stored);
}

}  // namespace

std::string_view type_name(TensorType type) { return facts_of(type).name; }

std::optional<DType> plain_dtype(TensorType type) { return facts_of(type).plain; }

int64_t file_type(TensorType type) { return facts_of(type).file_type; }

std::optional<TensorType> find_type(std::string_view word) {
  const std::string lower = lower_case(word);
  for (const TypeFacts& facts : kTypes) {
    if (lower == facts.name || (facts.plain && lower == dtype_name(*facts.plain))) return facts.type;
  }
  return {};
}

int64_t stored_bytes(TensorType type, int64_t count) {
  const std::optional<DType> plain = plain_dtype(type);
  return plain ? count * dtype_bytes(*plain) : count / kQ8Block * (kScaleBytes + kQ8Block);
}

bool encode(TensorType type, std::span<const float> numbers, std::string& stored) {
  stored.resize(stored_bytes(type, std::ssize(numbers)));
  if (const std::optional<DType> plain = plain_dtype(type))
    return from_float32(*plain, numbers, stored.data());
  char* block = stored.data();
  for (size_t first = 0; first < numbers.size(); first += kQ8Block, block += kScaleBytes + kQ8Block) {
    if (!quantize_block(numbers.subspan(first, kQ8Block), block)) return false;
  }
  return true;
}

void decode(TensorType type, std::string_view stored, std::span<float> numbers) {
  if (const std::optional<DType> plain = plain_dtype(type)) return to_float32(*plain, stored.data(), numbers);
  const char* block = stored.data();
  for (size_t first = 0; first < numbers.size(); first += kQ8Block, block += kScaleBytes + kQ8Block) {
    float scale = 0;
    to_float32(DType::kFloat16, block, {&scale, 1});
    for (int64_t i = 0; i < kQ8Block; ++i)
      numbers[first + i] = scale * static_cast<float>(static_cast<int8_t>(block[kScaleBytes + i]));
  }
}

}  // namespace keel::gguf
