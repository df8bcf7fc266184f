// Applies the merges to a word of any length: again and again the pair of lowest rank, and of equals the
// leftmost.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/tokenizer/merge_table.h"

namespace keel::bpe {

// Holds scratch memory, so each thread needs its own.
class Merger {
 public:
  explicit Merger(const MergeTable& table) : table_(&table) {}

  // A word arrives in parts. Time is linear in its length and memory is bounded.
  void start_word();
  // `ids` ends with the tokens of the word so far, and afterwards with those of the longer word.
  void extend_word(std::span<const TokenId> symbols, std::vector<TokenId>& ids);

 private:
  // Fills window_tokens_, and window_starts_ with the first symbol of each.
  void merge_window(std::span<const TokenId> symbols);
  void merge_with_heap(std::span<const TokenId> symbols);
  bool try_extend(size_t redone, std::vector<TokenId>& ids);
  void forget_distant_symbols();

  const MergeTable* table_;
  std::vector<TokenId> symbols_;  // the word's latest
  std::vector<uint32_t> starts_;  // where in symbols_ each of the latest tokens starts
  size_t merged_symbols_ = 0;
  bool forgot_ = false;
  std::vector<TokenId> window_tokens_;
  std::vector<uint32_t> window_starts_;
  std::vector<uint32_t> previous_, next_;
  std::vector<uint64_t> heap_;
};

}  // namespace keel::bpe
