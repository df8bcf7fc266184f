#include "text/template/values/characters.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

namespace keel::jinja {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_upper(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_LU ||
         (category != UTF8PROC_CATEGORY_LT && utf8proc_isupper(code) != 0);
}

bool is_lower(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LL || utf8proc_islower(code) != 0 || code == U'ª' ||
         code == U'º';
}

bool is_cased(char32_t code) {
  return is_lower(code) || is_upper(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

bool is_case_ignorable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || std::u32string_view(U"'.:·‘’").find(code) != kNone;
}

bool sigma_ends_word(std::string_view text, size_t at) {
  size_t after = next_character(text, at);
  while (after < text.size() && is_case_ignorable(code_at(text, after))) after = next_character(text, after);
  if (after < text.size() && is_cased(code_at(text, after))) return false;
  while (at > 0) {
    at = previous_character(text, at);
    if (!is_case_ignorable(code_at(text, at))) return is_cased(code_at(text, at));
  }
  return false;
}

void append_lower(std::string& out, std::string_view text, size_t at, char32_t code) {
  if (code == U'İ') {
    out += "i\u0307";
  } else if (code == U'Σ' && sigma_ends_word(text, at)) {
    out += "ς";
  } else {
    append_code(out, utf8proc_tolower(code));
  }
}

std::u32string folded(char32_t code) {
  std::array<utf8proc_int32_t, 4> codes{};
  int boundary = 0;
  const auto count = utf8proc_decompose_char(code, codes.data(), codes.size(), UTF8PROC_CASEFOLD, &boundary);
  return {codes.begin(), codes.begin() + count};
}

// The letters whose capital is several letters, such as ß and ﬁ, are those that fold to several.
void append_capital(std::string& out, char32_t code, bool title) {
  const char32_t simple = title ? utf8proc_totitle(code) : utf8proc_toupper(code);
  const std::u32string parts = code < 0x80 || is_upper(code) ? std::u32string() : folded(code);
  if (parts.size() < 2 || (title && utf8proc_category(simple) == UTF8PROC_CATEGORY_LT)) {
    return append_code(out, simple);
  }
  bool capital = true;
  for (const char32_t part : parts) {
    append_code(out, capital ? utf8proc_toupper(part) : part);
    if (title && is_cased(part)) capital = false;
  }
}

}  // namespace

char32_t code_at(std::string_view text, size_t at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return text[at];
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at);
  return utf8proc_iterate(bytes, text.size() - at, &code) > 0 ? code : 0xFFFD;
}

void append_code(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

size_t count_characters(std::string_view text) {
  size_t count = !text.empty() && is_continuation(text[0]) ? 1 : 0;
  for (const char byte : text) count += is_continuation(byte) ? 0 : 1;
  return count;
}

size_t skip_characters(std::string_view text, size_t at, size_t count) {
  for (; count > 0 && at < text.size(); --count) at = next_character(text, at);
  return at;
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNone;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNone : static_cast<const char*>(found) - text.data();
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= 9 && code <= 13) || (code >= 0x1C && code <= 0x20);
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_decimal(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool is_digit(char32_t code) {
  constexpr std::u32string_view kRaisedLoweredAndCircled = U"⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉⓪①②③④⑤⑥⑦⑧⑨";
  return is_decimal(code) || kRaisedLoweredAndCircled.find(code) != kNone;
}

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string_view strip_start(std::string_view text) {
  while (!text.empty() && is_space(code_at(text, 0))) text.remove_prefix(next_character(text, 0));
  return text;
}

std::string_view strip_end(std::string_view text) {
  while (!text.empty()) {
    const size_t last = previous_character(text, text.size());
    if (!is_space(code_at(text, last))) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string change_case(std::string_view text, LetterCase wanted) {
  using enum LetterCase;
  std::string out;
  bool after_cased = false;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) {
    const char32_t code = code_at(text, at);
    if (wanted == kFolded) {
      for (const char32_t part : folded(code)) append_code(out, part);
    } else if (wanted == kUpper || (wanted == kSwapped && is_lower(code))) {
      append_capital(out, code, false);
    } else if ((wanted == kCapitalized && at == 0) || (wanted == kTitle && !after_cased)) {
      append_capital(out, code, true);
    } else if (wanted == kSwapped && !is_upper(code)) {
      append_code(out, code);
    } else {
      append_lower(out, text, at, code);
    }
    after_cased = wanted == kTitle && is_cased(code);
  }
  return out;
}

bool has_one_case(std::string_view text, bool upper) {
  bool any = false;
  for (size_t at = 0; at < text.size(); at = next_character(text, at)) {
    const char32_t code = code_at(text, at);
    if (!is_cased(code)) continue;
    if (!(upper ? is_upper(code) : is_lower(code))) return false;
    any = true;
  }
  return any;
}

}  // namespace keel::jinja
