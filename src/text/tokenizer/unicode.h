// UTF-8, and the classes of characters exactly as the `tokenizers` library sees them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace keel::bpe {

// The library's parts follow different versions of Unicode, hence the near twins.
enum CharacterClass : uint8_t {
  kLetterClass = 1,         // \p{L} in a pattern
  kNumberClass = 2,         // \p{N} in a pattern
  kSpaceClass = 4,          // \s, and what is stripped
  kNumericClass = 8,        // for the Digits pre-tokenizer; includes kNumberClass
  kWordClass = 16,          // for single_word and the Whitespace pre-tokenizer
  kPunctuationClass = 32,   // for the Punctuation pre-tokenizer
  kNormalizableClass = 64,  // involved in some normal form
  kNotSurelyNfcClass = 128  // a text with none of these is in NFC
};

// Looks up the CharacterClass bits of a code point.
class CharacterClasses {
 public:
  static const CharacterClasses& get();
  uint8_t of(char32_t code) const { return code < basic_plane_.size() ? basic_plane_[code] : search(code); }

 private:
  CharacterClasses();
  static uint8_t search(char32_t code);
  std::array<uint8_t, 0x10000> basic_plane_;
};

struct Character {
  char32_t code;
  uint32_t bytes;
};

constexpr bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

// The character that starts at `at` in valid UTF-8.
inline Character character_at(std::string_view text, size_t at) {
  const char32_t lead = static_cast<uint8_t>(text[at]);
  const auto more = [&](size_t index) { return static_cast<char32_t>(text[at + index] & 0x3F); };
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xE0) return {(lead & 0x1F) << 6 | more(1), 2};
  if (lead < 0xF0) return {(lead & 0x0F) << 12 | more(1) << 6 | more(2), 3};
  return {(lead & 0x07) << 18 | more(1) << 12 | more(2) << 6 | more(3), 4};
}

// Where the character that ends at `end` starts.
inline size_t start_before(std::string_view text, size_t end) {
  while (is_continuation(text[--end])) continue;
  return end;
}

inline bool has_class_at(std::string_view text, size_t at, uint8_t classes) {
  return (CharacterClasses::get().of(character_at(text, at).code) & classes) != 0;
}

// The end of the run from `at` of characters that have one of `classes`, or with `member` false, none.
size_t skip_class(std::string_view text, size_t at, uint8_t classes, bool member = true);
// The start of the run of white space that ends at `end`, no earlier than `floor`.
size_t skip_spaces_back(std::string_view text, size_t end, size_t floor = 0);

void append_character(std::string& text, char32_t code);
bool is_valid_utf8(std::string_view text);

// Byte-level vocabularies spell each byte as a printable character.
char32_t byte_level_character(uint8_t byte);
std::optional<uint8_t> byte_level_byte(char32_t code);
void append_byte_level(std::string& spelling, std::string_view bytes);

}  // namespace keel::bpe
