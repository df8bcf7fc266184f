// The merges: which two tokens join, how soon, and into what.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/text/tokenizer/vocabulary.h"
#include "core/text/tokenizer/zeroed_array.h"

namespace keel::bpe {

struct Merge {
  TokenId left;
  TokenId right;
  TokenId joined;
};

class MergeTable {
 public:
  static constexpr int kRankBits = 22;
  static constexpr uint32_t kNoRank = (1U << kRankBits) - 1;
  static constexpr size_t kMaxMerges = 4'000'000;
  // Joins with nothing, so it can stand beyond the ends of a word.
  static constexpr TokenId kEdge = kMaxTokenId + 1;

  // `merges` is in order of rank. Of two merges of one pair, the later counts.
  explicit MergeTable(std::span<const Merge> merges);

  // The rank of a pair, or kNoRank. Whether a pair merges is unpredictable, so no branch depends on it.
  uint32_t rank(TokenId left, TokenId right) const {
    const uint64_t key = key_of(left, right);
    for (size_t at = home_of(key);; at = (at + 1) & (buckets_.size() - 1)) {
      const Bucket& slots = buckets_[at];
      // Only the pair's own slot leaves nothing but a rank.
      const uint64_t least =
          std::min(std::min(slots[0] ^ key, slots[1] ^ key), std::min(slots[2] ^ key, slots[3] ^ key));
      if (slots[3] == 0 || least < kNoRank) [[likely]] {
        return static_cast<uint32_t>(std::min<uint64_t>(least, kNoRank));
      }
    }
  }

  TokenId joined(uint32_t rank) const { return joined_[rank]; }

 private:
  // Each slot is a key and a rank, or zero. A bucket fills from the front and spills into the next.
  using Bucket = std::array<uint64_t, 4>;

  static uint64_t key_of(TokenId left, TokenId right) {
    return (static_cast<uint64_t>(left + 1) << kTokenIdBits | static_cast<uint64_t>(right)) << kRankBits;
  }
  size_t home_of(uint64_t key) const { return (key >> kRankBits) * 0x9E3779B97F4A7C15 >> shift_; }
  uint64_t& slot_of(uint64_t key);

  ZeroedArray<Bucket> buckets_;
  int shift_ = 0;
  std::vector<TokenId> joined_;  // by rank
};

}  // namespace keel::bpe
