// From words to ids: the cache where it knows a word, the merges where it does not.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/tokenizer/bpe_model.h"
#include "core/text/tokenizer/merger.h"
#include "core/text/tokenizer/splitter.h"
#include "core/text/tokenizer/word_cache.h"

namespace keel::bpe {

class WordEncoder {
 public:
  WordEncoder(const BpeModel& model, size_t cache_bytes);

  // Appends the ids of the words that `splitter` cuts `text` into. A short text may wait until flush().
  void add(std::string_view text, Splitter splitter, std::vector<TokenId>& ids);
  void flush(std::vector<TokenId>& ids);
  // Drops the words that wait.
  void discard() { waiting_words_ = 0; }

  int64_t unencodable_bytes() const { return unencodable_bytes_; }

 private:
  void add_word(std::string_view word, std::vector<TokenId>& ids);
  // Word i lies between cuts i and i + 1, and the cache's padding is readable after the last.
  void encode_batch(const char* text, std::span<const size_t> cuts, std::vector<TokenId>& ids);
  std::span<const TokenId> find_or_merge(std::string_view word, uint64_t hash);
  void merge(std::string_view word, std::vector<TokenId>& ids);

  const BpeModel* model_;
  WordCache cache_;
  Merger merger_;
  int64_t unencodable_bytes_ = 0;

  // Copies of words that came singly, or too near the end of their text for the cache's padding.
  std::string waiting_text_;
  WordCuts waiting_cuts_{};
  size_t waiting_words_ = 0;

  std::vector<TokenId> symbols_, word_tokens_;
  std::string respelled_;
};

}  // namespace keel::bpe
