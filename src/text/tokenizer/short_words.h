// Merges short words side by side, a merge of each in turn. One word alone would spend most of its time
// waiting for the merge table's memory.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "text/tokenizer/merge_table.h"

namespace keel::bpe {

class ShortWord {
 public:
  static constexpr size_t kMaxSymbols = 62;
  static constexpr size_t kMostSideBySide = 64;

  // Where to write the symbols.
  std::span<TokenId, kMaxSymbols> symbols() { return std::span(ids_).subspan<1, kMaxSymbols>(); }
  void set_symbol_count(size_t count) { count_ = count; }

  // Applies the merges to at most kMostSideBySide words.
  static void merge(const MergeTable& table, std::span<ShortWord> words);

  // Afterwards: a bit for each symbol that starts a token, and the token that starts at one.
  uint64_t token_starts() const { return (alive_ >> 1) ^ (uint64_t{1} << count_); }
  TokenId token_at(size_t symbol) const { return ids_[symbol + 1]; }

 private:
  static constexpr size_t kPlaces = kMaxSymbols + 2;

  void start(const MergeTable& table);
  void choose_pair(const MergeTable& table);
  void join_pair(const MergeTable& table);
  void rank_new_pairs(const MergeTable& table);

  alignas(16) std::array<int32_t, kPlaces> candidates_;  // for each place, its pair with the next
  std::array<TokenId, kPlaces> ids_;                     // the symbols lie between two edges
  std::array<MergeTable::Search, 2> searches_;           // of the pairs before and after the latest merge
  uint64_t alive_;                                       // the places that hold a token or an edge
  size_t count_;
  size_t before_;  // the place before the latest merge
  int32_t chosen_;
};

}  // namespace keel::bpe
