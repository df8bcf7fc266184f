// Part of simd.cpp: puts blocks of a product's factors into the order that tiles read.

namespace keel::simd::HWY_NAMESPACE {

// Of a transposed factor. Single words would scatter the writes over places that compete for the cache's
// sets.
inline constexpr int64_t kWordsAtOnce = 8;

// Rows whose terms lie side by side, as rows of words. They are copied to `spare` only if they must be.
template <int64_t kTerms>
Matrix read_words(const Matrix& matrix, float* spare) {
  if constexpr (kTerms == 1) return read_rows(matrix, spare);
  const int64_t words = ceil_div(matrix.columns, 2);
  if ((matrix.columns | matrix.stride) % 2 == 0 && std::bit_cast<uintptr_t>(matrix.data) % sizeof(float) == 0)
    return {matrix.data, matrix.rows, words, matrix.stride / 2};
  for (int64_t row = 0; row < matrix.rows; ++row) {
    spare[(row + 1) * words - 1] = 0;
    std::memcpy(spare + row * words, matrix.row(row), matrix.columns * matrix.number_bytes());
  }
  return {spare, matrix.rows, words, words};
}

// Words whose terms lie one below the other. read(i) gives row i as fp32, and so many rows are left.
template <int64_t kTerms, class Read>
HWY_INLINE auto join_terms(int64_t rows, Read read) {
  if constexpr (kTerms == 1) {
    return read(0);
  } else {
    const hn::DFromV<decltype(read(0))> tag;
    const hn::RebindToUnsigned<decltype(tag)> bits;
    const auto first = hn::BitCast(tag, hn::ShiftRight<16>(hn::BitCast(bits, read(0))));
    return rows > 1 ? hn::Or(first, read(1)) : first;
  }
}

// Packs the right factor as panels of [depth, kTileColumns], the last filled up with zeros. `spare` has room
// for a panel.
template <int64_t kTerms>
void pack_right(const Operand& b, float* panels, float* spare) {
  const int64_t terms = b.depth();
  const int64_t depth = ceil_div(terms, kTerms);
  const int64_t panel_size = depth * kTileColumns;
  if (b.rows() % kTileColumns != 0)
    std::fill_n(panels + b.rows() / kTileColumns * panel_size, panel_size, 0.0F);
  if (!b.is_transposed) {
    for (int64_t first = 0; first < b.rows(); first += kTileColumns) {
      const int64_t count = std::min(kTileColumns, b.rows() - first);
      const Matrix some = read_words<kTerms>(b.stored.part(first, count, 0, terms), spare);
      transpose(static_cast<const float*>(some.data), some.stride, count, depth, panels + first * depth,
                kTileColumns);
    }
    return;
  }
  with_numbers(b.stored, [&](const auto* row) HWY_ATTR {
    const int64_t stride = b.stored.stride;
    const int64_t columns = b.rows();
    for (int64_t k = 0; k < depth; k += kWordsAtOnce, row += kWordsAtOnce * kTerms * stride) {
      const int64_t count = std::min(kWordsAtOnce, depth - k);
      for_each_vector(columns, [=](auto at) HWY_ATTR {
        const auto column = static_cast<size_t>(at.index);
        float* to = panels + column / kTileColumns * panel_size + k * kTileColumns + column % kTileColumns;
        for (int64_t i = 0; i < count; ++i) {
          const auto read = [&](int64_t term) HWY_ATTR {
            const auto* from = row + (i * kTerms + term) * stride;
            __builtin_prefetch(from + kWordsAtOnce * kTerms * stride + column, 0, 2);
            return at.read(from);
          };
          store(join_terms<kTerms>(terms - (k + i) * kTerms, read), to + i * kTileColumns);
        }
      });
    }
  });
}

// A packed strip has [depth, kTileRows] words, and room for the end of the last vector that is stored.
inline int64_t strip_size(int64_t depth) { return (depth + 1) * kTileRows; }

// Packs a transposed left factor as strips.
template <int64_t kTerms>
void pack_left(const Operand& a, float* strips) {
  const hn::CappedTag<float, 8> tag;
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(tag));
  const auto [rows, terms, stride] = std::tuple(a.rows(), a.depth(), a.stored.stride);
  const int64_t depth = ceil_div(terms, kTerms);
  with_numbers(a.stored, [=](const auto* numbers) HWY_ATTR {
    for (int64_t first = 0; first < depth; first += kWordsAtOnce) {
      const int64_t count = std::min(kWordsAtOnce, depth - first);
      for (int64_t row = 0; row < rows; row += kTileRows) {
        const auto* from = numbers + first * kTerms * stride + row;
        float* to = strips + row / kTileRows * strip_size(depth) + first * kTileRows;
        for (int64_t k = 0; k < count; ++k, from += kTerms * stride, to += kTileRows) {
          for (int64_t i = 0; i < kTileRows; i += kWidth) {
            const auto read = [&](int64_t term) HWY_ATTR {
              const auto* at = from + term * stride + i;
              __builtin_prefetch(at + kWordsAtOnce * kTerms * stride, 0, 2);
              return row + 8 <= rows ? load_as(tag, at)
                                     : load_as(tag, at, std::max<int64_t>(rows - row - i, 0));
            };
            hn::StoreU(join_terms<kTerms>(terms - (first + k) * kTerms, read), tag, to + i);
          }
        }
      }
    }
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
