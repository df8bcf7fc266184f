// From words to ids: the cache where it knows a word, the merges where it does not. Words go in batches, a
// pass for each step, so that they wait for memory together.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/bpe_model.h"
#include "text/tokenizer/merger.h"
#include "text/tokenizer/short_words.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/word_cache.h"

namespace keel::bpe {

class WordEncoder {
 public:
  WordEncoder(const BpeModel& model, size_t cache_bytes);

  // Appends the ids of the words that `splitter` cuts `text` into. The last of them may wait until flush().
  void add(std::string_view text, Splitter splitter, std::vector<TokenId>& ids);
  void flush(std::vector<TokenId>& ids);
  // Drops the words that wait.
  void discard() { words_ = 0; }

  int64_t unencodable_bytes() const { return unencodable_bytes_; }

 private:
  static constexpr size_t kBatchWords = 768;
  static constexpr size_t kBatchBytes = 32 << 10;

  std::string_view word(size_t index) const {
    return {text_.data() + cuts_[index], cuts_[index + 1] - cuts_[index]};
  }
  // Fills tokens_ from the cache, and returns how many words it listed in missed_.
  size_t look_up(size_t words);
  void merge_missed(std::span<const uint32_t> missed);
  // The tokens of word `index` are those from `tokens` to the end of new_tokens_.
  void settle(size_t index, const TokenId* tokens, bool cached);
  TokenId whole_token(std::string_view text);
  void merge_alone(std::string_view text, std::vector<TokenId>& ids);
  void gather(size_t words, std::vector<TokenId>& ids) const;

  const BpeModel* model_;
  WordCache cache_;
  Merger merger_;
  int64_t unencodable_bytes_ = 0;

  // The batch: a copy of its words, with the padding that the cache needs. Word i lies between cuts i and i
  // + 1.
  size_t words_ = 0;
  std::array<char, kBatchBytes + WordCache::kPaddingBytes> text_{};
  std::array<size_t, kBatchWords + 1> cuts_{};
  std::array<uint64_t, kBatchWords> hashes_;
  std::array<WordCache::Entry, kBatchWords> guesses_;
  std::array<std::span<const TokenId>, kBatchWords> tokens_;
  std::array<uint32_t, kBatchWords> missed_;
  std::vector<TokenId> new_tokens_;  // of the missed words; it has room for all, so they never move

  std::array<ShortWord, ShortWord::kMostSideBySide> short_words_;
  std::vector<TokenId> symbols_;
  std::string respelled_;
};

}  // namespace keel::bpe
