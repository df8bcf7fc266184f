// Keeps a token's string within users' text from becoming that token unasked.
//
// In a dialogue the template's own tokens must stay tokens. To tell them from the users', the dialogue is
// rendered a second time with the brackets in its strings replaced. That also finds a token that is pieced
// together from several strings, or by the template's editing of one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/corpus/corpus_options.h"
#include "text/dialogue/chat_format.h"

namespace keel {

// Not a BadRecord, since leaving the record out is neither of the things that it may mean. The message has no
// place.
class SpecialTokenFound : public InputError {
 public:
  SpecialTokenFound(const std::string& message, int64_t lines) : InputError(message), lines_before(lines) {}
  int64_t lines_before;  // within the text
};

// Immutable and safe to share between threads. Each `encoder` is for the same tokenizer.
class SpecialTokens {
 public:
  // Follows options.special_tokens. `added` are the recipe's own tokens, which its data means, unless they
  // start or end a text or belong to the template.
  SpecialTokens(const Tokenizer& tokenizer, const std::optional<ChatFormat>& chat,
                const CorpusOptions& options, const std::vector<std::string>& added = {}, TokenId eos = -1);

  // Stands for the tokens that are guarded, in the key of a cache.
  std::string key() const;

  // As Encoder::encode. Throws SpecialTokenFound.
  void encode(Encoder& encoder, std::string_view text, std::vector<TokenId>& ids) const;

  // What to encode as text in `text`, which is render(dialogue). Throws SpecialTokenFound.
  TokensAsText find_in_dialogue(Encoder& encoder, const Json& dialogue, const std::string& text,
                                const std::function<std::string(const Json&)>& render) const;

 private:
  std::string cure(std::string_view value) const;
  std::string both_cures() const;
  std::vector<TokenId> guarded_in(Encoder& encoder, std::string_view text) const;
  bool mask_tokens(Encoder& encoder, std::string& text, bool is_authors) const;
  bool mask_tokens(Encoder& encoder, Json& value, bool is_authors = false) const;

  Tokenizer tokenizer_;
  bool refuses_;
  bool is_recipes_;                    // so that a message names its key, and not the flag
  std::vector<TokenId> in_text_;       // sorted, as is the next
  std::vector<TokenId> in_dialogues_;  // with the template's markers that are not special
  // What the assistant and the system may write themselves, such as <think> and Qwen's <tool_call>.
  std::vector<std::string> authors_markers_ = {"<think>", "</think>"};
};

}  // namespace keel
