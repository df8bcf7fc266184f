#include "model/weights/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"

namespace keel {
namespace {

// Keeps these random bits apart from those of the initial weights, whatever a recipe's seed.
constexpr uint64_t kRoundingSeed = 0x726F756E64696E67;

// Adds noise to the lowest `count` bits and clears them. A carry moves on to the next number away from zero.
float round_bits(float size, uint32_t noise, int count) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(size) + (noise >> (32 - count))) >> count << count);
}

float round_to_half(float size, uint32_t noise) {
  if (size >= 0x1p-14F) return std::min(round_bits(size, noise, 13), 65504.0F);
  // Subnormal halves are the multiples of 2^-24.
  return static_cast<float>(std::floor(size * 0x1p24 + noise * 0x1p-32) * 0x1p-24);
}

float round_to_bfloat(float size, uint32_t noise) {
  return std::min(round_bits(size, noise, 16), 0x1.FEp127F);
}

}  // namespace

void round_stochastically(DType dtype, const Part& part, const Box& box, float* numbers) {
  if (dtype == DType::kFloat32 || part.hub.is_fp32) return;
  // From here on, the nearest number is infinite.
  const float too_large = dtype == DType::kFloat16 ? 65520 : 0x1.FFp127F;
  const uint64_t key = hash64(part.name, kRoundingSeed);
  for (int64_t row = box.first_row; row < box.first_row + box.rows; ++row) {
    for (int64_t column = box.first_column; column < box.first_column + box.columns; ++column, ++numbers) {
      const float size = std::abs(*numbers);
      if (size >= too_large || std::isnan(size)) continue;
      const auto noise = static_cast<uint32_t>(random_bits(key, row * part.columns + column));
      *numbers = std::copysign(
          dtype == DType::kFloat16 ? round_to_half(size, noise) : round_to_bfloat(size, noise), *numbers);
    }
  }
}

std::unique_ptr<WeightSource> rounded_weights(SharedWeights weights, DType dtype) {
  return make_weights([weights = std::move(weights), dtype](const Part& part, const Box& box, float* out) {
    weights->read(part, box, out);
    round_stochastically(dtype, part, box, out);
  });
}

}  // namespace keel
