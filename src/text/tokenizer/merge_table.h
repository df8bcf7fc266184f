// The merges: which two tokens join, how soon, and into what.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/zeroed_array.h"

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

  // A search for a pair, begun. Its memory is on the way while other work is done.
  struct Search {
    uint64_t key;
    size_t bucket;
  };
  Search search(TokenId left, TokenId right) const {
    const uint64_t key = (static_cast<uint64_t>(left + 1) << kTokenIdBits | static_cast<uint32_t>(right))
                         << kRankBits;
    const size_t bucket = (key >> kRankBits) * 0x9E3779B97F4A7C15 >> shift_;
    __builtin_prefetch(&buckets_[bucket]);
    return {key, bucket};
  }

  // The rank of a pair, or kNoRank. Whether a pair merges is unpredictable, so no branch depends on it.
  uint32_t rank(Search pair) const {
    const auto lower = [](uint64_t a, uint64_t b) { return a < b ? a : b; };
    for (size_t at = pair.bucket;; at = (at + 1) & (buckets_.size() - 1)) {
      // Only the pair's own slot leaves nothing but a rank.
      uint64_t least = kNoRank;
#pragma GCC unroll 4
      for (const uint64_t slot : buckets_[at]) least = lower(least, slot ^ pair.key);
      if (buckets_[at].back() == 0 || least < kNoRank) [[likely]] {
        return static_cast<uint32_t>(least);
      }
    }
  }

  // The symbols that words most often start out with are numbered from 1 as letters, and any other token is
  // 0. Two letters find their rank without a search.
  size_t letter(TokenId id) const { return letters_[std::min<size_t>(id, letters_.size() - 1)]; }
  uint32_t rank_of_letters(size_t left, size_t right) const { return letter_ranks_[left * kLetters + right]; }

  void prefetch_joined(uint32_t rank) const {
    __builtin_prefetch(&joined_[std::min<size_t>(rank, joined_.size() - 1)]);
  }
  TokenId joined(uint32_t rank) const { return joined_[rank]; }
  std::span<const TokenId> all_joined() const { return std::span(joined_).first(joined_.size() - 1); }

 private:
  // Each slot is a key and a rank, or zero. A bucket fills from the front and spills into the next.
  using Bucket = std::array<uint64_t, 4>;
  static constexpr size_t kLetters = 256;

  uint64_t& slot_of(Search pair);
  void choose_letters(std::span<const Merge> merges);

  ZeroedArray<Bucket> buckets_;
  size_t shift_ = 0;
  std::vector<TokenId> joined_;   // by rank, with a spare at the end
  std::vector<uint8_t> letters_;  // by id, with a 0 at the end
  std::vector<uint32_t> letter_ranks_;
};

}  // namespace keel::bpe
