#include "text/tokenizer/short_words.h"

#include "text/tokenizer/byte_vector.h"

namespace keel::bpe {
namespace {

// A candidate is a pair's rank above its place, so the least is the next to merge. With the top bit it is
// also an ordinary positive float, in the same order.
constexpr int32_t candidate(uint32_t rank, size_t place) {
  return static_cast<int32_t>(1U << 29 | rank << 6 | place);
}
constexpr uint32_t rank_of(int32_t candidate) { return candidate >> 6 & MergeTable::kNoRank; }
constexpr size_t place_of(int32_t candidate) { return candidate & 63; }
constexpr int32_t kNoCandidate = candidate(MergeTable::kNoRank, 0);

using Four = int32_t __attribute__((vector_size(16)));

Four lower(Four a, Four b) {
#ifdef __SSE2__
  // The baseline of x86 has a vector minimum of floats, and none of integers.
  using Floats = float __attribute__((vector_size(16)));
  return std::bit_cast<Four>(__builtin_ia32_minps(std::bit_cast<Floats>(a), std::bit_cast<Floats>(b)));
#else
  return a < b ? a : b;
#endif
}

Four least_of_32(const int32_t* candidates) {
  const auto eight = [=](size_t at) {
    return lower(load_unaligned<Four>(candidates + at), load_unaligned<Four>(candidates + at + 4));
  };
  return lower(lower(eight(0), eight(8)), lower(eight(16), eight(24)));
}

}  // namespace

inline void ShortWord::start(const MergeTable& table) {
  candidates_.fill(kNoCandidate);
  ids_[0] = ids_[count_ + 1] = MergeTable::kEdge;
  alive_ = ~uint64_t{0} >> (kMaxSymbols - count_);
  size_t right = table.letter(ids_[1]);
  for (size_t place = 1; place < count_; ++place) {
    const size_t left = std::exchange(right, table.letter(ids_[place + 1]));
    const uint32_t rank = left * right != 0 ? table.rank_of_letters(left, right)
                                            : table.rank(table.search(ids_[place], ids_[place + 1]));
    candidates_[place] = candidate(rank, place);
  }
}

inline void ShortWord::choose_pair(const MergeTable& table) {
  Four least = least_of_32(candidates_.data());
  if (count_ > 32) least = lower(least, least_of_32(&candidates_[32]));
  least = lower(least, __builtin_shufflevector(least, least, 2, 3, 0, 1));
  chosen_ = lower(least, __builtin_shufflevector(least, least, 1, 0, 3, 2))[0];
  table.prefetch_joined(rank_of(chosen_));
}

inline void ShortWord::join_pair(const MergeTable& table) {
  const size_t place = place_of(chosen_);
  const uint64_t later = alive_ & ~uint64_t{1} << place;
  const size_t right = __builtin_ctzll(later);
  const size_t after = __builtin_ctzll(later & (later - 1));
  before_ = 63 - __builtin_clzll(alive_ & ((uint64_t{1} << place) - 1));
  alive_ ^= uint64_t{1} << right;
  candidates_[right] = kNoCandidate;
  ids_[place] = table.joined(rank_of(chosen_));
  searches_ = {table.search(ids_[before_], ids_[place]), table.search(ids_[place], ids_[after])};
}

inline void ShortWord::rank_new_pairs(const MergeTable& table) {
  candidates_[before_] = candidate(table.rank(searches_[0]), before_);
  candidates_[place_of(chosen_)] = candidate(table.rank(searches_[1]), place_of(chosen_));
}

void ShortWord::merge(const MergeTable& table, std::span<ShortWord> words) {
  std::array<ShortWord*, kMostSideBySide> places;
  std::span<ShortWord*> unfinished(places.data(), words.size());
  for (size_t index = 0; index < words.size(); ++index) {
    words[index].start(table);
    unfinished[index] = &words[index];
  }
  while (!unfinished.empty()) {
    size_t count = 0;
    for (ShortWord* word : unfinished) {
      word->choose_pair(table);
      places[count] = word;
      count += static_cast<size_t>(word->chosen_ < kNoCandidate);
    }
    unfinished = unfinished.first(count);
    for (ShortWord* word : unfinished) word->join_pair(table);
    for (ShortWord* word : unfinished) word->rank_new_pairs(table);
  }
}

}  // namespace keel::bpe
