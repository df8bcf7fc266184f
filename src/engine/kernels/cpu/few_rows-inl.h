// Part of simd.cpp: a few rows times a transposed weight, as in generation. Packing the weight would take
// longer than the product, so it is read once, where it lies and in order.

namespace keel::simd::HWY_NAMESPACE {

// Shares the weight's rows out in groups. A thread calls visit(rows, next), where `next` is the row with
// which it will go on, so that it can fetch that meanwhile.
template <class Start>
void for_each_group(const Matrix& weight, int64_t group_rows, Start start) {
  const int64_t groups = ceil_div(weight.rows, group_rows);
  const int64_t threads = std::min(task_threads(), groups);
  std::atomic<int64_t> taken = 0;
  // Long runs first, which stream best, and short ones last, so that the threads end together.
  const auto take = [&] {
    const int64_t count = std::max<int64_t>((groups - taken) / (2 * threads), 1);
    const int64_t first = std::min(taken.fetch_add(count), groups);
    return Range{first, std::min(count, groups - first)};
  };
  run_tasks(threads, [&](int64_t /*thread*/) HWY_ATTR {
    const auto visit = start();
    for (Range run = take(); run.count > 0;) {
      const int64_t row = run.first * group_rows;
      run = run.count > 1 ? Range{run.first + 1, run.count - 1} : take();
      visit(Range{row, std::min(group_rows, weight.rows - row)}, run.first * group_rows);
    }
  });
}

inline constexpr int64_t kDotRows = 4;

template <class Number>
void multiply_row(const Matrix& out, const Matrix& x, const Matrix& weight, bool accumulate) {
  constexpr int64_t kGroupRows = 16;
  for_each_group(weight, kGroupRows, [&] {
    const float* input = read_row(x, 0, thread_scratch(x.columns));
    return [&, input](Range rows, int64_t next) HWY_ATTR {
      std::array<float, kGroupRows> results{};
      const Matrix to = out.part(0, 1, rows.first, rows.count);
      if (accumulate) copy_row(to, 0, results.data());
      for (int64_t row = 0; row < rows.count; row += kDotRows) {
        std::array<const Number*, kDotRows> from{};
        Vector sums[kDotRows];  // NOLINT(modernize-avoid-c-arrays): stays in registers
#pragma GCC unroll 4
        for (int64_t i = 0; i < kDotRows; ++i) {
          from[i] = static_cast<const Number*>(weight.row(rows.first + std::min(row + i, rows.count - 1)));
          sums[i] = all(0);
        }
        const auto* ahead = static_cast<const Number*>(
            weight.row(row + kDotRows < rows.count ? rows.first + row + kDotRows : next));
        for_each_vector(x.columns, [&](auto at) HWY_ATTR {
#pragma GCC unroll 4
          for (size_t i = 0; i < kDotRows * kLanes; i += kLineBytes / sizeof(Number))
            __builtin_prefetch(ahead + kDotRows * at.index + i);
          const Vector numbers = at.read(input);
#pragma GCC unroll 4
          for (int64_t i = 0; i < kDotRows; ++i) sums[i] = hn::MulAdd(numbers, at.read(from[i]), sums[i]);
        });
#pragma GCC unroll 4
        for (int64_t i = 0; i < kDotRows; ++i) results[row + i] += hn::ReduceSum(kFloats, sums[i]);
      }
      write_row(to, 0, results.data());
    };
  });
}

// A tile of up to kVectors, which meanwhile asks for the bytes from `ahead` on: `step` of them, at most two
// lines, for each kUnrolledSteps of the depth.
template <int64_t kVectors = kTileVectors>
void multiply_streamed(const Product& tile, int64_t vectors, const char*& ahead, int64_t step) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_streamed<kVectors - 1>(tile, vectors, ahead, step);
  }
  const char* at = ahead;
  multiply_tile<1, kTileRows, kVectors>(tile, [&] {
    __builtin_prefetch(at + step / 2, 0, 2);
    __builtin_prefetch(at += step, 0, 2);
  });
  ahead = at;
}

// Computes the transpose, in which the weight is the left factor. In fp32 the sums are those of multiply().
inline void multiply_few_rows(const Matrix& out, const Matrix& x, const Matrix& weight, bool accumulate) {
  if (x.rows == 1) {
    return (x.is_bf16 ? multiply_row<hwy::bfloat16_t> : multiply_row<float>)(out, x, weight, accumulate);
  }
  constexpr int64_t kGroupRows = 48;
  const int64_t depth = x.columns;
  const int64_t block_depth = terms_of_pass<1>(depth);
  const int64_t lanes = round_up(x.rows, kLanes);
  const int64_t width = round_up(x.rows, kTileColumns);
  for_each_group(weight, kGroupRows, [&]() HWY_ATTR {
    float* panels = thread_scratch(width * (depth + kGroupRows) + kFewRows * kMaxBlockDepth);
    float* sums = panels + width * depth;  // [kGroupRows, width]
    float* spare = sums + width * kGroupRows;
    std::fill_n(spare, lanes * kGroupRows, 0.0F);
    for (int64_t k = 0; k < depth; k += block_depth)
      pack_right<1>({x.part(0, x.rows, k, std::min(block_depth, depth - k)), false}, panels + k * width,
                    spare);
    return [&, panels, sums, spare](Range rows, int64_t next) HWY_ATTR {
      const Matrix to = out.part(0, x.rows, rows.first, rows.count);
      if (accumulate) {
        copy_rows(to, spare, kGroupRows);
        transpose(spare, kGroupRows, lanes, kGroupRows, sums, width);
      }
      const auto* ahead = static_cast<const char*>(weight.row(next));
      const int64_t ahead_step =
          ceil_div(kUnrolledSteps * kTileRows * weight.number_bytes(), width / kTileColumns);
      for (int64_t k = 0; k < depth; k += block_depth) {
        const int64_t count = std::min(block_depth, depth - k);
        for (int64_t row = 0; row < rows.count; row += kTileRows) {
          const Matrix strip = read_rows(
              weight.part(rows.first + row, std::min(kTileRows, rows.count - row), k, count), spare);
          for (int64_t lane = 0; lane < lanes; lane += kTileColumns) {
            const Product tile{{static_cast<const float*>(strip.data), strip.stride, 1},
                               panels + k * width + lane * count,
                               kTileColumns,
                               sums + row * width + lane,
                               width,
                               count,
                               accumulate || k > 0};
            const int64_t vectors = std::min(kTileColumns, lanes - lane) / kLanes;
            if (strip.rows < kTileRows)
              multiply_small(tile, strip.rows, vectors);
            else
              multiply_streamed(tile, vectors, ahead, ahead_step);
          }
        }
      }
      transpose(sums, width, kGroupRows, lanes, spare, kGroupRows);
      for (int64_t row = 0; row < x.rows; ++row) write_row(to, row, spare + row * kGroupRows);
    };
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
