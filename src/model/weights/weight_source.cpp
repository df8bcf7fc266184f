#include "model/weights/weight_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "base/units.h"

namespace keel {
namespace {

// The Box-Muller transform of the two halves of `bits`.
float standard_normal(uint64_t bits) {
  const float radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 33) + 0.5F) * 0x1p-31F));
  return radius * std::cos(static_cast<float>(bits & 0xFFFFFF) * (0x1p-23F * std::numbers::pi_v<float>));
}

}  // namespace

std::vector<float> WeightSource::read_box(const Part& part, const Box& box) const {
  std::vector<float> numbers(box.size());
  read(part, box, numbers.data());
  return numbers;
}

std::unique_ptr<WeightSource> make_weights(std::function<void(const Part&, const Box&, float*)> read) {
  struct Source : WeightSource {
    void read(const Part& part, const Box& box, float* out) const override { function(part, box, out); }
    std::function<void(const Part&, const Box&, float*)> function;
  };
  auto source = std::make_unique<Source>();
  source->function = std::move(read);
  return source;
}

StoredRows stored_rows(const Part& part, const StoredForm& form, int64_t row) {
  HubPlace place = part.hub;
  const int64_t modules = std::ssize(place.expert_modules);
  if (form.separate_experts && modules > 0) {
    const int64_t rows = part.head_dim / modules;
    const int64_t index = row / rows;
    return {{index * rows, rows},
            {fmt::format("{}.{}.{}.weight", place.name.substr(0, place.name.rfind('.')), index / modules,
                         place.expert_modules[index % modules]),
             {rows, part.columns}}};
  }
  if (form.transposed_experts && place.experts > 0 && place.shape.size() == 3) {
    place.transposed = !place.transposed;
    std::swap(place.shape[1], place.shape[2]);
  }
  return {{0, part.rows}, place};
}

int64_t rows_at_once(const Part& part) {
  return part.hub.transposed ? part.rows / std::max<int64_t>(part.hub.experts, 1)
                             : ceil_div(1 << 20, part.columns);
}

std::vector<Box> row_blocks(const Part& part, int64_t first_row, int64_t end_row) {
  const int64_t rows = rows_at_once(part);
  std::vector<Box> boxes;
  for (int64_t row = first_row; row < end_row; row += rows)
    boxes.push_back({row, std::min(rows, end_row - row), 0, part.columns});
  return boxes;
}

std::unique_ptr<WeightSource> random_weights(uint64_t seed) {
  return make_weights([seed](const Part& part, const Box& box, float* out) {
    if (part.init_std == 0 && !part.init_log_uniform) {
      std::fill_n(out, box.size(), static_cast<float>(part.init_mean));
      return;
    }
    const uint64_t key = hash64(part.name, seed);
    for (int64_t row = box.first_row; row < box.first_row + box.rows; ++row) {
      for (int64_t column = box.first_column; column < box.first_column + box.columns; ++column) {
        const uint64_t bits = random_bits(key, row * part.columns + column);
        const auto& range = part.init_log_uniform;
        *out++ =
            static_cast<float>(range ? std::log(std::lerp(range->first, range->second, unit_interval(bits)))
                                     : part.init_mean + part.init_std * standard_normal(bits));
      }
    }
  });
}

std::string weights_fingerprint(const WeightSource& source, const ModelSpec& spec) {
  ContentHasher hasher;
  for (const Part& part : all_parts(spec)) {
    const int64_t rows = std::min<int64_t>(part.rows, 16);
    const int64_t columns = std::min<int64_t>(part.columns, 16);
    for (const Box& corner :
         {Box{0, rows, 0, columns}, Box{part.rows - rows, rows, part.columns - columns, columns}}) {
      const std::vector<float> numbers = source.read_box(part, corner);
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
