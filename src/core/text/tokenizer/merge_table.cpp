#include "core/text/tokenizer/merge_table.h"

namespace keel::bpe {

MergeTable::MergeTable(std::span<const Merge> merges)
    : buckets_(std::bit_ceil(merges.size() * 3 / 4 + 2)), shift_(64 - std::countr_zero(buckets_.size())) {
  constexpr size_t kLookAhead = 16;
  joined_.reserve(merges.size());
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const Merge& later = merges[std::min(rank + kLookAhead, merges.size() - 1)];
    __builtin_prefetch(&buckets_[home_of(key_of(later.left, later.right))]);
    const uint64_t key = key_of(merges[rank].left, merges[rank].right);
    slot_of(key) = key | rank;
    joined_.push_back(merges[rank].joined);
  }
}

uint64_t& MergeTable::slot_of(uint64_t key) {
  for (size_t at = home_of(key);; at = (at + 1) & (buckets_.size() - 1)) {
    for (uint64_t& slot : buckets_[at]) {
      if (slot == 0 || (slot ^ key) < kNoRank) return slot;
    }
  }
}

}  // namespace keel::bpe
