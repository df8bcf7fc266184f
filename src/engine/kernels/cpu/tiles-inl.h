// Part of simd.cpp: the small products that matrix products and attention are made of, and transposition.

namespace keel::simd::HWY_NAMESPACE {

// A tile's sums, a row of the right factor and one number of the left fill the 32 or 16 vector registers.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// Tiles read their factors as words of 32 bits. A word holds kTerms terms of a sum: one fp32 number, or for
// AVX-512's vdpbf16ps a pair of bf16 numbers. Word (i, j) is data[i * row_step + j * column_step].
struct Factor {
  const float* data;
  int64_t row_step;
  int64_t column_step;

  Factor from(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
};

// out = a b, or out += a b, where b and out have rows of whole vectors.
struct Product {
  Factor a;
  const float* b;
  int64_t b_stride;
  float* out;
  int64_t out_stride;
  int64_t depth;
  bool accumulate;
};

// Asks for the cache lines of a matrix, evenly over so many calls, so that they arrive while tiles are
// computed.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Matrix& matrix, int64_t calls)
      : at_(static_cast<const char*>(matrix.data)),
        // A row need not start where a line does.
        row_bytes_(matrix.columns * matrix.number_bytes() + kLineBytes - 1),
        stride_(matrix.stride * matrix.number_bytes()),
        rows_left_(matrix.rows),
        step_(std::min(ceil_div(rows_left_ * (row_bytes_ + kLineBytes), std::max<int64_t>(calls, 1)),
                       kLineBytes)),
        row_end_(at_ + row_bytes_) {}

  HWY_INLINE void advance() {
    __builtin_prefetch(at_, 0, 2);
    at_ += step_;
    if (HWY_LIKELY(at_ < row_end_)) return;
    if (--rows_left_ > 0) {
      row_end_ += stride_;
    } else {
      step_ = 0;
    }
    at_ = row_end_ - row_bytes_;
  }

  bool is_done() const { return step_ == 0; }

 private:
  const char* at_ = nullptr;
  int64_t row_bytes_ = 1, stride_ = 0, rows_left_ = 0, step_ = 0;
  const char* row_end_ = nullptr;
};

// GCC would pass the sums from register to register in an unrolled loop, and spill some, which costs 7%.
template <int64_t kTerms>
HWY_INLINE void add_product(Vector a, Vector b, Vector& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if constexpr (kTerms == 2) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  static_assert(kTerms == 1);
  sum = hn::MulAdd(a, b, sum);
#endif
}

inline constexpr int64_t kUnrolledSteps = 4;

// Calls prefetch() before each kUnrolledSteps rows of b.
template <int64_t kTerms, int64_t kRows, int64_t kVectors, class Prefetch>
HWY_INLINE void multiply_tile(const Product& product, Prefetch&& prefetch) {
  Vector sums[kRows][kVectors];  // NOLINT(modernize-avoid-c-arrays): stays in registers
#pragma GCC unroll 32
  for (int64_t i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = all(0);
  const float* a = product.a.data;
  const float* b = product.b;
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      add_product<kTerms>(all(a[i / kVectors * product.a.row_step]), load(b + i % kVectors * kLanes),
                          sums[i / kVectors][i % kVectors]);
    }
    a += product.a.column_step;
    b += product.b_stride;
  };
  int64_t left = product.depth;
  // Tiles with fewer rows are rare, and would take long to compile.
  for (; kRows >= 4 && left >= kUnrolledSteps; left -= kUnrolledSteps) {
    prefetch();
#pragma GCC unroll 4
    for (int64_t i = 0; i < kUnrolledSteps; ++i) step();
  }
  for (; left > 0; --left) step();
  float* out = product.out;
  const int64_t out_stride = product.out_stride;
  if (product.accumulate) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] += load(out + i / kVectors * out_stride + i % kVectors * kLanes);
  }
#pragma GCC unroll 32
  for (int64_t i = 0; i < kRows * kVectors; ++i)
    store(sums[i / kVectors][i % kVectors], out + i / kVectors * out_stride + i % kVectors * kLanes);
}

// So many tiles, one below the other.
template <int64_t kTerms, int64_t kRows, int64_t kVectors>
void multiply_tiles(Product tile, int64_t count, std::span<Prefetcher> prefetchers) {
  for (; count > 0; --count, tile.a = tile.a.from(kRows, 0), tile.out += kRows * tile.out_stride) {
    for (Prefetcher& prefetcher : prefetchers) prefetcher.advance();
    multiply_tile<kTerms, kRows, kVectors>(tile, [] {});
  }
}

template <int64_t kTerms, int64_t... kIndex>
constexpr auto list_tiles(std::integer_sequence<int64_t, kIndex...> /*indices*/) {
  return std::array{multiply_tiles<kTerms, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// For factors that are in cache. The prefetchers advance once for each tile.
template <int64_t kTerms = 1>
void multiply_small(const Product& product, int64_t rows, int64_t vectors,
                    std::span<Prefetcher> prefetchers = {}) {
  static constexpr auto kTiles =
      list_tiles<kTerms>(std::make_integer_sequence<int64_t, kTileRows * kTileVectors>());
  const int64_t last_rows = rows % kTileRows;
  for (int64_t vector = 0; vector < vectors; vector += kTileVectors) {
    const auto* of_width = &kTiles[std::min(kTileVectors, vectors - vector) - 1];
    Product tile = product;
    tile.b += vector * kLanes;
    tile.out += vector * kLanes;
    if (rows >= kTileRows) of_width[(kTileRows - 1) * kTileVectors](tile, rows / kTileRows, prefetchers);
    if (last_rows == 0) continue;
    tile.a = tile.a.from(rows - last_rows, 0);
    tile.out += (rows - last_rows) * tile.out_stride;
    of_width[(last_rows - 1) * kTileVectors](tile, 1, {});
  }
}

// Interleaving the first half of the rows with the second, log2(lanes) times, transposes a square.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  Vector rows[2][kLanes];  // NOLINT(modernize-avoid-c-arrays): stays in registers
  int now = 0;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) rows[now][i] = load(from + i * from_stride);
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t width = 1; width < kLanes; width *= 2, now = 1 - now) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      rows[1 - now][2 * i] = hn::InterleaveWholeLower(kFloats, rows[now][i], rows[now][i + kLanes / 2]);
      rows[1 - now][2 * i + 1] = hn::InterleaveWholeUpper(kFloats, rows[now][i], rows[now][i + kLanes / 2]);
    }
  }
#endif
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) store(rows[now][i], to + i * to_stride);
}

// `from` has `rows` by `columns`.
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      if (row + kLanes <= rows && column + kLanes <= columns) {
        transpose_square(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                         to_stride);
        continue;
      }
      for (int64_t i = row; i < std::min(row + kLanes, rows); ++i) {
        for (int64_t j = column; j < std::min(column + kLanes, columns); ++j)
          to[j * to_stride + i] = from[i * from_stride + j];
      }
    }
  }
}

}  // namespace keel::simd::HWY_NAMESPACE
