// Part of simd.cpp: loops over vectors, the exponential, and moving rows between bf16 and fp32.

namespace keel::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::ScalableTag<uint32_t> kBits;
inline constexpr hn::Rebind<hwy::bfloat16_t, hn::ScalableTag<float>> kHalves;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Vector = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Vector all(float number) { return hn::Set(kFloats, number); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector numbers, float* to) { hn::StoreU(numbers, kFloats, to); }

// A place within arrays: a whole vector, or the part of one that ends them.
template <bool kWhole>
struct Place {
  int64_t index;
  size_t count;

  // Lanes past the end are 0, or `filler`.
  HWY_INLINE Vector read(const float* array) const {
    return kWhole ? load(array + index) : hn::LoadN(kFloats, array + index, count);
  }
  HWY_INLINE Vector read(const float* array, Vector filler) const {
    return kWhole ? load(array + index) : hn::LoadNOr(filler, kFloats, array + index, count);
  }
  HWY_INLINE void write(float* array, Vector numbers) const {
    if constexpr (kWhole) {
      store(numbers, array + index);
    } else {
      hn::StoreN(numbers, kFloats, array + index, count);
    }
  }
};

template <class Visit>
HWY_INLINE void for_each_vector(int64_t size, Visit visit) {
  int64_t index = 0;
  for (; index + kLanes <= size; index += kLanes) visit(Place<true>{index, kLanes});
  if (index < size) visit(Place<false>{index, static_cast<size_t>(size - index)});
}

// The sum of term(place) over an array.
template <class Term>
HWY_INLINE float sum_over(int64_t size, Term term) {
  Vector sums = all(0);
  for_each_vector(size, [&](auto at) HWY_ATTR { sums += term(at); });
  return hn::ReduceSum(kFloats, sums);
}

// e^x for x up to 80, within two units of the last place; 0 below -80, and NaN for NaN.
HWY_INLINE Vector exponential(Vector x) {
  // ln 2 in two parts, the first short enough that its product with the power is exact.
  constexpr float kLog2Head = 0.693359375F;
  constexpr auto kLog2Tail = static_cast<float>(std::numbers::ln2 - kLog2Head);
  // Adding this rounds to a whole number, and leaves it in the lowest bits.
  const Vector rounder = all(0x1.8p23F);
  const Vector shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
  const Vector power = shifted - rounder;
  const Vector rest = hn::NegMulAdd(power, all(kLog2Tail), hn::NegMulAdd(power, all(kLog2Head), x));
  Vector series = all(1.0F / 5040);
#pragma GCC unroll 7
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, all(coefficient));
  }
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(kInts, shifted) + hn::Set(kInts, 127));
  return hn::IfThenZeroElse(x < all(-80), series * hn::BitCast(kFloats, exponent));
}

// Copies a row out as fp32.
inline void copy_row(const Matrix& matrix, int64_t row, float* to) {
  if (!matrix.is_bf16) {
    const auto* from = static_cast<const float*>(matrix.row(row));
    for_each_vector(matrix.columns, [&](auto at) HWY_ATTR { at.write(to, at.read(from)); });
    return;
  }
  const auto* from = static_cast<const hwy::bfloat16_t*>(matrix.row(row));
  for_each_vector(matrix.columns, [&](auto at) HWY_ATTR {
    const auto halves = at.count == kLanes ? hn::LoadU(kHalves, from + at.index)
                                           : hn::LoadN(kHalves, from + at.index, at.count);
    at.write(to, hn::PromoteTo(kFloats, halves));
  });
}

// Kernels compute on fp32 rows. These give an fp32 matrix's own row, and `spare` in place of a bf16 one.
inline float* row_to_fill(const Matrix& matrix, int64_t row, float* spare) {
  return matrix.is_bf16 ? spare : static_cast<float*>(matrix.row(row));
}
inline float* read_row(const Matrix& matrix, int64_t row, float* spare) {
  if (matrix.data == nullptr) return nullptr;
  if (matrix.is_bf16) copy_row(matrix, row, spare);
  return row_to_fill(matrix, row, spare);
}

// Stores a row, unless `from` is that row.
inline void write_row(const Matrix& matrix, int64_t row, const float* from) {
  if (!matrix.is_bf16) {
    if (from != matrix.row(row)) std::memcpy(matrix.row(row), from, matrix.columns * sizeof(float));
    return;
  }
  auto* to = static_cast<hwy::bfloat16_t*>(matrix.row(row));
  for_each_vector(matrix.columns, [&](auto at) HWY_ATTR {
    const auto halves = hn::DemoteTo(kHalves, at.read(from));
    if (at.count == kLanes) {
      hn::StoreU(halves, kHalves, to + at.index);
    } else {
      hn::StoreN(halves, kHalves, to + at.index, at.count);
    }
  });
}

// Rows a task, so that a task is worth starting and its share does not depend on the thread count.
inline int64_t rows_per_task(const Matrix& matrix) { return ceil_div(1 << 15, matrix.columns); }

// Calls visit(row, spare) for every row, on all threads. spare(i) is room for a row, for i below 4.
template <class Visit>
void for_each_row(const Matrix& matrix, Visit visit) {
  const int64_t rows = rows_per_task(matrix);
  run_tasks(ceil_div(matrix.rows, rows), [&](int64_t task) HWY_ATTR {
    const int64_t width = round_up(matrix.columns, 16);
    float* scratch = thread_scratch(4 * width);
    const auto spare = [=](int index) { return scratch + index * width; };
    for (int64_t row = task * rows; row < std::min((task + 1) * rows, matrix.rows); ++row) visit(row, spare);
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
