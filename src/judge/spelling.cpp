#include "judge/spelling.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "base/error.h"

namespace keel {
namespace {

utf8proc_int32_t as_space(utf8proc_int32_t point, void* /*unused*/) {
  return (point >= '\t' && point <= '\r') || utf8proc_category(point) == UTF8PROC_CATEGORY_ZS ? ' ' : point;
}

std::string normalized(std::string_view text, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t count =
      utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | options), as_space, nullptr);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  // A language that is a file's name may be in any encoding.
  if (count == UTF8PROC_ERROR_INVALIDUTF8) return std::string(text);
  if (count < 0) fail("cannot normalize a text: {}", utf8proc_errmsg(count));
  std::string words;
  for (const char c : std::string_view(reinterpret_cast<const char*>(bytes), static_cast<size_t>(count))) {
    if (c != ' ' || (!words.empty() && words.back() != ' ')) words += c;
  }
  if (words.ends_with(' ')) words.pop_back();
  return words;
}

}  // namespace

std::string folded_words(std::string_view text) { return normalized(text, 0); }

std::string folded_name(std::string_view name) {
  return normalized(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT);
}

std::string folded_id(std::string_view id) {
  std::string plain = folded_words(id);
  if (plain.ends_with(".0") && plain.find_first_not_of("0123456789") == plain.size() - 2)
    plain.resize(plain.size() - 2);
  return plain;
}

}  // namespace keel
