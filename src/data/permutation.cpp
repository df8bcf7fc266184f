#include "data/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/hash.h"

namespace keel {

// A Feistel network permutes a power of four, and is applied again until the result is below `count`.
int64_t permuted(int64_t place, int64_t count, uint64_t key) {
  constexpr int kRounds = 8;
  // Narrower halves would shuffle a few items unevenly.
  constexpr int kLeastHalfBits = 3;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
  const int half_bits = std::max(kLeastHalfBits, (bits + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(place);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      left ^= random_bits(random_bits(key, round), right) & mask;
      std::swap(left, right);
    }
    value = left << half_bits | right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

}  // namespace keel
