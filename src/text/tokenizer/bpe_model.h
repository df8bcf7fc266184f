// The "model" of a tokenizer.json, and the symbols that a word starts from before any merge.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/merge_table.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/vocabulary.h"

namespace keel::bpe {

// How the words that reach the model differ from the vocabulary's spelling. Leaving the last respelling of a
// pipeline to the model saves a pass over the text and keeps words short.
struct WordSpelling {
  bool byte_level = false;  // each byte stands for its byte-level character
  std::string space;        // unless empty, the character that a space stands for
};

struct BpeModel {
  Vocabulary vocabulary;
  MergeTable merges{std::span<const Merge>()};
  std::optional<std::string> unknown_token;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges say
  WordSpelling spelling;

  std::array<TokenId, 256> byte_symbols{};      // of a byte that is a whole symbol, else kNoToken
  std::array<TokenId, 256> fallback_symbols{};  // the tokens <0x00> to <0xFF>

  // Fills the two tables from the rest.
  void index_symbols();
  // For a pipeline that cuts no words: the finest splitter whose cuts no merge can cross. Short words come
  // again, and the cache saves merging them. A few tokens may cross them, such as Gemma's "> </". Those go to
  // `crossing`, and a text that has one must not be cut.
  Splitter harmless_splitter(std::vector<std::string>& crossing) const;
  // Writes the symbols of `word` and returns their count; 0 if they may not fit, or a character is unknown.
  size_t plain_symbols(std::string_view word, std::span<TokenId> symbols) const;
  // Replaces `out` with `word` as the vocabulary would spell it.
  void respell(std::string_view word, std::string& out) const;
};

// Turns one word into symbols, a part at a time.
class SymbolReader {
 public:
  SymbolReader(const BpeModel& model, std::string_view word) : model_(&model), word_(word) {}

  // Replaces `symbols` with those of the next few thousand bytes. False when there are no more.
  bool read(std::vector<TokenId>& symbols);
  // The bytes so far that were dropped or became the unknown token.
  int64_t unencodable_bytes() const { return unencodable_bytes_; }

 private:
  void read_rare(std::vector<TokenId>& symbols);
  void flush_unknown(std::vector<TokenId>& symbols);

  const BpeModel* model_;
  std::string_view word_;
  size_t at_ = 0;
  bool unknown_pending_ = false;
  int64_t unencodable_bytes_ = 0;
};

}  // namespace keel::bpe
