#include "text/tokenizer/merge_table.h"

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
  choose_letters(merges);
}

// The earliest merges are of the most frequent symbols. What a merge makes is no letter.
void MergeTable::choose_letters(std::span<const Merge> merges) {
  TokenId highest = 0;
  for (const Merge& merge : merges) highest = std::max({highest, merge.left, merge.right, merge.joined});
  letters_.resize(highest + 2);
  letter_ranks_.assign(kLetters * kLetters, kNoRank);
  std::vector<bool> is_made(letters_.size());
  for (const Merge& merge : merges) is_made[merge.joined] = true;
  size_t count = 1;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const Merge& merge = merges[rank];
    for (const TokenId id : {merge.left, merge.right}) {
      if (count < kLetters && letters_[id] == 0 && !is_made[id]) letters_[id] = count++;
    }
    letter_ranks_[letters_[merge.left] * kLetters + letters_[merge.right]] = rank;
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
