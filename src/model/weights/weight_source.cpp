#include "model/weights/weight_source.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/hash.h"

namespace keel {
namespace {

class RandomWeights : public WeightSource {
 public:
  explicit RandomWeights(uint64_t seed) : seed_(seed) {}

  void read(const Part& part, const Box& box, float* out) const override {
    if (part.init_std == 0) {
      std::fill_n(out, box.size(), static_cast<float>(part.init_mean));
      return;
    }
    const uint64_t key = hash64(part.name, seed_);
    for (int64_t row = box.first_row; row < box.first_row + box.rows; ++row) {
      for (int64_t column = box.first_column; column < box.first_column + box.columns; ++column) {
        *out++ = static_cast<float>(part.init_mean +
                                    part.init_std * normal(random_bits(key, row * part.columns + column)));
      }
    }
  }

 private:
  // The Box-Muller transform of the two halves of `bits`.
  static float normal(uint64_t bits) {
    const float radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 33) + 0.5F) * 0x1p-31F));
    return radius * std::cos(static_cast<float>(bits & 0xFFFFFF) * (0x1p-23F * std::numbers::pi_v<float>));
  }

  uint64_t seed_;
};

}  // namespace

std::unique_ptr<WeightSource> random_weights(uint64_t seed) { return std::make_unique<RandomWeights>(seed); }

std::string weights_fingerprint(const WeightSource& source, const ModelSpec& spec) {
  ContentHasher hasher;
  std::vector<float> numbers;
  for (const Part& part : all_parts(spec)) {
    const int64_t rows = std::min<int64_t>(part.rows, 16);
    const int64_t columns = std::min<int64_t>(part.columns, 16);
    for (const Box& corner :
         {Box{0, rows, 0, columns}, Box{part.rows - rows, rows, part.columns - columns, columns}}) {
      numbers.resize(corner.size());
      source.read(part, corner, numbers.data());
      hasher.add({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)});
    }
  }
  return hasher.finish();
}

void transpose(const float* matrix, int64_t rows, int64_t columns, float* out, int64_t out_stride) {
  constexpr int64_t kBand = 16;
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t end = std::min(first + kBand, rows);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < end; ++row)
        out[column * out_stride + row] = matrix[row * columns + column];
    }
  }
}

}  // namespace keel
