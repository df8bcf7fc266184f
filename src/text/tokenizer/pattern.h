// What a normalizer, pre-tokenizer or decoder looks for in a text.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace keel::bpe {

// Immutable and safe to share between threads. All text is valid UTF-8.
class Pattern {
 public:
  // Matches nothing.
  Pattern() = default;
  static Pattern literal(std::string text);
  // In the syntax of Oniguruma, which the library uses. Refuses what cannot be matched in the same way.
  static Pattern regex(const std::string& source);
  // Each single character that has one of these CharacterClass bits.
  static Pattern character_of(uint8_t classes) { return {Kind::kCharacter, "", classes}; }
  // Each run of word characters, and each run of what is neither that nor white space.
  static Pattern words_and_signs() { return {Kind::kWordsAndSigns, ""}; }

  bool is_literal() const { return kind_ == Kind::kLiteral; }
  bool is_regex() const { return kind_ == Kind::kRegex; }
  // The classes of character_of, else 0.
  uint8_t classes() const { return classes_; }
  // The literal, or the source of the regular expression.
  const std::string& text() const { return text_; }

  // Passes the start and end of each match, in order. `take` may use this pattern again.
  void for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& take) const;

 private:
  enum class Kind : uint8_t { kCharacter, kLiteral, kRegex, kWordsAndSigns };
  struct Regex;

  Pattern(Kind kind, std::string text, uint8_t classes = 0)
      : kind_(kind), classes_(classes), text_(std::move(text)) {}

  Kind kind_ = Kind::kCharacter;
  uint8_t classes_ = 0;
  std::string text_;
  std::shared_ptr<const Regex> regex_;
};

// Replaces `out` with `text`, each match exchanged for `content`. False, and nothing is done, with no match.
bool replace_matches(std::string_view text, const Pattern& pattern, std::string_view content,
                     std::string& out);

}  // namespace keel::bpe
