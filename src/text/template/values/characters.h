// UTF-8 text seen as Python sees a string: by code point, with its classes and letter cases.
#pragma once

#include <string>
#include <string_view>

#include "base/search.h"

namespace keel::jinja {

// A character is a byte and the continuation bytes after it, so broken UTF-8 does no harm.
constexpr bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

inline size_t next_character(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && is_continuation(text[at])) ++at;
  return at;
}

inline size_t previous_character(std::string_view text, size_t end) {
  --end;
  while (end > 0 && is_continuation(text[end])) --end;
  return end;
}

inline std::string_view character_at(std::string_view text, size_t at) {
  return text.substr(at, next_character(text, at) - at);
}

// U+FFFD where the text is broken.
char32_t code_at(std::string_view text, size_t at);
void append_code(std::string& text, char32_t code);
size_t count_characters(std::string_view text);
// The offset `count` characters after `at`, or the text's end.
size_t skip_characters(std::string_view text, size_t at, size_t count);
// Takes linear time, unlike string_view::find.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_printable(char32_t code);

std::string_view strip_start(std::string_view text);
std::string_view strip_end(std::string_view text);

enum class LetterCase { kLower, kUpper, kCapitalized, kTitle, kSwapped, kFolded };
std::string change_case(std::string_view text, LetterCase wanted);
// Whether there are cased letters, and all are lower case, or with `upper`, upper case.
bool has_one_case(std::string_view text, bool upper);

}  // namespace keel::jinja
