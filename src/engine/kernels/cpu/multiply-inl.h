// Part of simd.cpp: the matrix product. A block of the right factor is packed to stay in cache, and strips of
// the left factor pass over it.

namespace keel::simd::HWY_NAMESPACE {

// The size of a block, in words. With AVX-512 it fits the second-level cache. Narrower vectors are fed well
// enough from the third, and gain more from fewer passes. The depth fixes the order of the sums, so no
// cache's size may set it.
inline constexpr int64_t kMaxBlockDepth = kLanes == 16 ? 288 : 768;
inline constexpr int64_t kMaxBlockPanels = (kLanes == 16 ? 576 : 768) / kTileColumns;
// How many rows of the left factor are fetched and packed at once: whole strips, and whole cache lines.
inline constexpr int64_t kBandRows = 96;

// How many terms of the sums one pass over a block adds.
template <int64_t kTerms>
int64_t terms_of_pass(int64_t terms) {
  return round_up(ceil_div(terms, ceil_div(terms, kTerms * kMaxBlockDepth)), 16 * kTerms);
}

template <int64_t kTerms>
int64_t count_passes(const MultiplyCall& call) {
  return ceil_div(call.a.depth(), terms_of_pass<kTerms>(call.a.depth()));
}

// A tile whose last vector hangs over the edge of `out` goes through a buffer.
template <int64_t kTerms>
void multiply_edge(Product tile, int64_t rows, int64_t columns) {
  std::array<float, kTileRows * kTileColumns> sums;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  multiply_small<kTerms>({tile.a, tile.b, tile.b_stride, sums.data(), kTileColumns, tile.depth, false}, rows,
                         ceil_div(columns, kLanes));
  for (int64_t row = 0; row < rows; ++row, tile.out += tile.out_stride) {
    for_each_vector(columns, [&](auto at) HWY_ATTR {
      const Vector sum = at.read(&sums[row * kTileColumns]);
      at.write(tile.out, tile.accumulate ? sum + at.read(tile.out) : sum);
    });
  }
}

// Whole tiles side by side, of packed panels.
template <int64_t kTerms, bool kIsPacked>
HWY_NOINLINE void multiply_strip(Product tile, int64_t panels, std::array<Prefetcher, 2>& prefetchers) {
  constexpr int64_t kLine = kLineBytes / sizeof(float);
  auto [left, right] = prefetchers;
  tile.b_stride = kTileColumns;
  tile.a.column_step = kIsPacked ? kTileRows : 1;
  if (kIsPacked) tile.a.row_step = 1;
  for (; panels > 0; --panels, tile.b += tile.depth * kTileColumns, tile.out += kTileColumns) {
#pragma GCC unroll 6
    for (int64_t row = 0; row < kTileRows; ++row) {
      for (int64_t i = 0; i < kTileColumns; i += kLine)
        __builtin_prefetch(tile.out + row * tile.out_stride + i + kLine - 1, 1);
    }
    multiply_tile<kTerms, kTileRows, kTileVectors>(tile, [&] {
      left.advance();
      right.advance();
    });
  }
  prefetchers = {left, right};
}

// Does one band of one pass over a block, whose columns fit the cache. `sums` keeps the sums between passes
// in fp32, and may be the block's result. A single pass needs none.
template <int64_t kTerms>
void multiply_band(const MultiplyCall& block, const Matrix& sums, SweepStep at) {
  const auto& [out, a, b, accumulate] = block;
  const int64_t pass_terms = terms_of_pass<kTerms>(a.depth());
  const auto terms = [&](const Operand& factor, int64_t pass) {
    const int64_t k = std::min(pass * pass_terms, factor.depth());
    return factor.part(0, factor.rows(), k, std::min(pass_terms, factor.depth() - k));
  };
  const auto band = [&](int64_t pass, int64_t row) {
    const Operand all_rows = terms(a, pass);
    return all_rows.part(row, std::min(kBandRows, out.rows - row), 0, all_rows.depth());
  };
  const int64_t block_depth = pass_terms / kTerms;
  const int64_t width = round_up(out.columns, kTileColumns);
  float* strips = thread_scratch(kBandRows * (block_depth + 16) + (block_depth + kTileRows) * width);
  float* panels = strips + kBandRows * (block_depth + 16);
  if (!at.continues) pack_right<kTerms>(terms(b, at.pass), panels, strips);
  const int64_t first_row = at.band * kBandRows;
  if (first_row >= out.rows) return;
  const Operand left = band(at.pass, first_row);
  const int64_t depth = ceil_div(left.depth(), kTerms);
  if (left.is_transposed) pack_left<kTerms>(left, strips);

  // Meanwhile the next band arrives, and during the last few bands the next pass's right factor.
  const int64_t bands = ceil_div(out.rows, kBandRows);
  const int64_t shares = std::min<int64_t>(bands, 3);
  const int64_t share = at.band + shares - bands;
  const Matrix next = terms(b, at.pass + 1).stored;
  const int64_t share_rows = share < 0 ? 0 : next.rows / shares;
  const int64_t whole_panels = out.columns / kTileColumns;
  const int64_t calls = left.rows() / kTileRows * whole_panels * (depth / kUnrolledSteps);
  std::array prefetchers = {
      Prefetcher((at.band + 1 < bands ? band(at.pass, first_row + kBandRows) : band(at.pass + 1, 0)).stored,
                 calls),
      Prefetcher(next.part(share * share_rows, share_rows, 0, next.columns), calls)};

  for (int64_t row = first_row; row < first_row + left.rows(); row += kTileRows) {
    const int64_t rows = std::min(kTileRows, out.rows - row);
    Factor strip{strips + (row - first_row) / kTileRows * strip_size(depth), 1, kTileRows};
    if (!left.is_transposed) {
      const Matrix some =
          read_words<kTerms>(left.stored.part(row - first_row, rows, 0, left.depth()), strips);
      strip = {static_cast<const float*>(some.data), some.stride, 1};
    }
    const Matrix strip_sums = sums.is_bf16 ? Matrix{panels + block_depth * width, rows, width, width}
                                           : sums.part(row, rows, 0, out.columns);
    const auto sums_of = [&](int64_t i) { return static_cast<float*>(strip_sums.row(i)); };
    for (int64_t i = 0; out.is_bf16 && accumulate && at.pass == 0 && i < rows; ++i)
      copy_row(out, row + i, sums_of(i));
    const auto tile = [&](int64_t column) {
      return Product{strip, panels + column * depth,  kTileColumns, sums_of(0) + column, strip_sums.stride,
                     depth, accumulate || at.pass > 0};
    };
    if (rows == kTileRows)
      (left.is_transposed ? multiply_strip<kTerms, true>
                          : multiply_strip<kTerms, false>)(tile(0), whole_panels, prefetchers);
    for (int64_t column = rows == kTileRows ? whole_panels * kTileColumns : 0; column < out.columns;
         column += kTileColumns) {
      const int64_t columns = std::min(kTileColumns, out.columns - column);
      if (columns % kLanes == 0) {
        multiply_small<kTerms>(tile(column), rows, columns / kLanes);
      } else {
        multiply_edge<kTerms>(tile(column), rows, columns);
      }
    }
    for (int64_t i = 0; out.is_bf16 && (at.pass + 1) * pass_terms >= a.depth() && i < rows; ++i)
      write_row(out, row + i, sums_of(i));
  }
}

// Into how many ranges the rows and the panels are cut: the cut that the busiest thread ends soonest.
inline std::pair<int64_t, int64_t> choose_grid(int64_t rows, int64_t panels) {
  // Packing a panel, and fetching a row, in the time that one row takes over one panel.
  constexpr int64_t kPackCost = 32;
  constexpr int64_t kFetchCost = 24;
  const int64_t threads = task_threads();
  const int64_t fewest = ceil_div(panels, kMaxBlockPanels);
  std::pair<int64_t, int64_t> best;
  int64_t least_cost = INT64_MAX;
  for (int64_t across = fewest; across <= std::min(panels, fewest + threads); ++across) {
    for (int64_t down = 1; down <= std::min(threads, ceil_div(rows, 48)); ++down) {
      const int64_t cost = ceil_div(down * across, threads) * (ceil_div(rows, down) + kPackCost) *
                           (ceil_div(panels, across) * kTileColumns + kFetchCost);
      if (cost < least_cost) std::tie(least_cost, best) = std::pair(cost, std::pair(down, across));
    }
  }
  return best;
}

template <int64_t kTerms>
void multiply_into(const MultiplyCall& call, const Matrix& sums) {
  const Matrix& out = call.out;
  const int64_t panels = ceil_div(out.columns, kTileColumns);
  const auto [down, across] = choose_grid(out.rows, panels);
  const int64_t task_rows = round_up(ceil_div(out.rows, down), 48);
  const auto step = [&, across = across](SweepStep at) HWY_ATTR {
    const int64_t column = panels * (at.task % across) / across * kTileColumns;
    const int64_t columns =
        std::min(panels * (at.task % across + 1) / across * kTileColumns, out.columns) - column;
    const int64_t row = at.task / across * task_rows;
    const int64_t rows = std::min(task_rows, out.rows - row);
    multiply_band<kTerms>(call.part(row, rows, column, columns), sums.part(row, rows, column, columns), at);
  };
  run_sweeps(ceil_div(out.rows, task_rows) * across, count_passes<kTerms>(call),
             ceil_div(task_rows, kBandRows), step);
}

// Takes fp32 factors a term at a time, whatever kTerms is.
template <int64_t kTerms>
void multiply(const MultiplyCall& call) {
  if (kTerms > 1 && !(call.a.stored.is_bf16 && call.b.stored.is_bf16)) return multiply<1>(call);
  const Matrix& out = call.out;
  if (!out.is_bf16 || count_passes<kTerms>(call) == 1) return multiply_into<kTerms>(call, out);
  // The sums of a bf16 result are held for one part at a time, in at most 12 MB.
  const int64_t height = ceil_div(out.rows, ceil_div(out.rows, 2048));
  const int64_t width = round_up(ceil_div(out.columns, ceil_div(out.columns, 1536)), kTileColumns);
  thread_local Scratch scratch;
  float* sums = scratch.at_least(height * width);
  for (int64_t row = 0; row < out.rows; row += height) {
    for (int64_t column = 0; column < out.columns; column += width) {
      multiply_into<kTerms>(
          call.part(row, std::min(height, out.rows - row), column, std::min(width, out.columns - column)),
          {sums, height, width, width});
    }
  }
}

// For fp32 results. Threads take whole blocks of different products, so each weight is packed once and no
// thread waits for another.
inline void multiply_many(std::span<const MultiplyCall> calls) {
  constexpr int64_t kMostRows = 16 * kBandRows;
  std::vector<MultiplyCall> blocks;
  for (const MultiplyCall& call : calls) {
    const Matrix& out = call.out;
    const int64_t panels = ceil_div(out.columns, kTileColumns);
    const int64_t columns = ceil_div(panels, ceil_div(panels, kMaxBlockPanels)) * kTileColumns;
    for (int64_t row = 0; row < out.rows; row += kMostRows) {
      for (int64_t column = 0; column < out.columns; column += columns)
        blocks.push_back(call.part(row, std::min(kMostRows, out.rows - row), column,
                                   std::min(columns, out.columns - column)));
    }
  }
  // With the largest first, the threads end together.
  std::ranges::stable_sort(blocks, std::greater(),
                           [](const MultiplyCall& block) { return block.out.rows * block.a.depth(); });
  run_tasks(std::ssize(blocks), [&](int64_t index) HWY_ATTR {
    const MultiplyCall& block = blocks[index];
    for (int64_t pass = 0; pass < count_passes<1>(block); ++pass) {
      for (int64_t band = 0; band * kBandRows < block.out.rows; ++band)
        multiply_band<1>(block, block.out, {index, pass, band, band > 0});
    }
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
