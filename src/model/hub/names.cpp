#include "model/hub/names.h"

#include <algorithm>
#include <cctype>

#include "base/search.h"
#include "base/strings.h"

namespace keel {
namespace {

bool is_word_character(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

bool is_hub_word(std::string_view word) {
  constexpr size_t kLongest = 96;
  return !word.empty() && word.size() <= kLongest && is_word_character(word.front()) &&
         is_word_character(word.back()) &&
         std::ranges::all_of(word, [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

}  // namespace

bool is_hub_name(std::string_view name) {
  if (contains(name, "--") || contains(name, "..") || name.ends_with(".git")) return false;
  const size_t slash = name.find('/');
  return is_hub_word(name.substr(0, slash)) && (slash == kNone || is_hub_word(name.substr(slash + 1)));
}

bool is_plain_name(std::string_view name) {
  // Leaves room for a suffix within the 255 bytes that file systems allow.
  constexpr size_t kLongest = 200;
  return !name.empty() && name.size() <= kLongest && name.front() != '.' &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == '/' || c == '\\'; });
}

bool is_revision(std::string_view revision) {
  return std::ranges::all_of(split_at(revision, "/"), is_plain_name);
}

bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace keel
