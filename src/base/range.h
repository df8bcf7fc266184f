// Consecutive indices.
#pragma once

#include <algorithm>
#include <cstdint>

namespace keel {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool contains(int64_t index) const { return index >= first && index < end(); }
};

// Piece `index` of `pieces` that differ by at most one, the larger ones first.
inline Range even_share(int64_t total, int64_t pieces, int64_t index) {
  const int64_t larger = total % pieces;
  return {total / pieces * index + std::min(index, larger), total / pieces + (index < larger ? 1 : 0)};
}

}  // namespace keel
