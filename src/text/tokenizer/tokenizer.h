// Byte-pair encoding as a tokenizer.json describes it, with the same ids as the `tokenizers` library.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"

namespace keel {

namespace bpe {
struct Tables;
}

using TokenId = int32_t;

// One of the "added_tokens", which are looked for in a text before it is cut into words.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool single_word = false;  // not next to a word character
  bool strip_left = false;   // takes the white space before it along
  bool strip_right = false;
  bool normalized = false;  // looked for after the normalizer has run
  bool special = false;
};

// Immutable, cheap to copy and safe to share between threads.
class Tokenizer {
 public:
  // Reads tokenizer.json in `folder`, and the tokens that the files beside it add. Refuses an unsupported
  // component by name, and gives the command that converts a folder that has only tokenizer.model, or
  // vocab.json and merges.txt.
  static Tokenizer load(const Path& folder);
  // The same from the text of a tokenizer.json, with no warnings. `place` names it in a refusal.
  static Tokenizer parse(std::string_view json, std::string_view place);

  // One more than the largest id.
  int64_t size() const;
  // Identifies the tokenizer.json by content, and whatever the files beside it change in the ids.
  const std::string& hash() const;
  std::optional<TokenId> find(std::string_view token) const;
  // The token as the vocabulary spells it; empty if it lacks the id.
  std::string spelling(TokenId id) const;
  // By id. Some may have ids that are not below size(), since the embedding
  // has no row for them. Those come only `with_rowless`.
  std::span<const AddedToken> added_tokens(bool with_rowless = false) const;
  // The text of `ids`. Ids that the vocabulary lacks give nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special = true) const;
  // For those who write the tokenizer out; see tables.h.
  const bpe::Tables& tables() const { return *tables_; }

 private:
  friend class Encoder;
  friend class StreamDecoder;
  std::shared_ptr<const bpe::Tables> tables_;
};

// What an encoder met that a user should hear of.
struct EncodingCounts {
  int64_t unencodable_bytes = 0;      // dropped, or turned into the unknown token
  int64_t special_token_strings = 0;  // found in the text and encoded as those tokens
};

// The added tokens whose strings are to be encoded as ordinary text.
struct TokensAsText {
  std::span<const TokenId> ids;  // sorted
  // Empty for everywhere. Else a byte for each of the text's: only the strings that take in a 1.
  std::string where;
};

// Holds a word cache and scratch memory, so each thread needs its own.
class Encoder {
 public:
  // The `cache_bytes` that keeps so many encoders within one budget.
  static size_t cache_share(int64_t threads);

  // With a word cache of at most `cache_bytes`; by default, the share of one processor.
  explicit Encoder(const Tokenizer& tokenizer);
  Encoder(const Tokenizer& tokenizer, size_t cache_bytes);
  Encoder(Encoder&&) noexcept;
  ~Encoder();

  // Appends the ids of `text`, with those that the post-processor adds, such as BOS. Refuses invalid UTF-8.
  // Returns the first token that was encoded as text.
  std::optional<TokenId> encode(std::string_view text, std::vector<TokenId>& ids,
                                const TokensAsText& as_text = {});
  // The same with nothing added.
  void encode_bare(std::string_view text, std::vector<TokenId>& ids, const TokensAsText& as_text = {});
  // The added tokens that encode_bare would give, for much less work. `text` is valid UTF-8.
  std::vector<TokenId> find_added_tokens(std::string_view text);
  const EncodingCounts& counts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Decodes ids one at a time, holding text back until no later id can change it.
class StreamDecoder {
 public:
  // `context` is the ids before the stream, such as a prompt; their text is not returned.
  StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> context);
  StreamDecoder(StreamDecoder&&) noexcept;
  ~StreamDecoder();

  // The text that `id` completes, which may be empty. Special tokens give none.
  std::string add(TokenId id);
  // Whatever is still held back.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The ids that end a text, the first of which ends documents: eos_token_id in config.json as far as it fits
// the tokenizer, else the tokenizer's eos_token. Empty if the folder names none. See also eos_ids.h.
std::vector<TokenId> find_eos_ids(const Path& folder, const Tokenizer& tokenizer);

}  // namespace keel
