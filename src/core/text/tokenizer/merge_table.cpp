#include "core/text/tokenizer/merge_table.h"

namespace keel::bpe {

MergeTable::MergeTable(std::span<const Merge> merges)
    : buckets_(std::bit_ceil(merges.size() * 3 / 4 + 2)), shift_(64 - std::countr_zero(buckets_.size())) {
  constexpr size_t kLookAhead = 16;
  joined_.resize(merges.size() + 1);
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const Merge& later = merges[std::min(rank + kLookAhead, merges.size() - 1)];
    search(later.left, later.right);
    const Search pair = search(merges[rank].left, merges[rank].right);
    slot_of(pair) = pair.key | rank;
    joined_[rank] = merges[rank].joined;
  }
}

uint64_t& MergeTable::slot_of(Search pair) {
  for (size_t at = pair.bucket;; at = (at + 1) & (buckets_.size() - 1)) {
    for (uint64_t& slot : buckets_[at]) {
      if (slot == 0 || (slot ^ pair.key) < kNoRank) return slot;
    }
  }
}

}  // namespace keel::bpe
