// Checking UTF-8, and showing text that may not be.
#include <utf8proc.h>

#include <algorithm>

#include "base/encoding.h"

namespace keel {
namespace {

uint8_t byte_at(std::string_view text, size_t at) { return at < text.size() ? text[at] : 0; }

// The length of the character that starts `text`, or 0 if it is not UTF-8.
size_t character_bytes(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(bytes, std::ssize(text), &code), 0);
}

}  // namespace

size_t find_non_ascii(std::string_view text, size_t from) {
  constexpr size_t kStride = 64;
  for (; from + kStride <= text.size(); from += kStride) {
    uint8_t all = 0;
    for (size_t i = 0; i < kStride; ++i) all |= static_cast<uint8_t>(text[from + i]);
    if (all >= 0x80) break;
  }
  while (from < text.size() && byte_at(text, from) < 0x80) ++from;
  return from < text.size() ? from : std::string_view::npos;
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = find_non_ascii(text); at < text.size(); at = find_non_ascii(text, at)) {
    const size_t length = character_bytes(text.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

size_t find_undecoded(std::string_view text) { return std::min(text.find('\0'), find_invalid_utf8(text)); }

std::string excerpt(std::string_view text) {
  constexpr size_t kLongestBytes = 60;
  std::string shown;
  while (!text.empty() && shown.size() < kLongestBytes) {
    const uint8_t byte = byte_at(text, 0);
    const size_t length = character_bytes(text);
    const bool is_control = byte < 0x20 || byte == 0x7F || (byte == 0xC2 && byte_at(text, 1) < 0xA0);
    if (length == 0 || is_control) {
      shown += byte == '\n' ? "\\n" : byte == '\t' ? "\\t" : fmt::format("\\x{:02x}", byte);
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return text.empty() ? shown : shown + "...";
}

std::string quote(std::string_view text) { return '"' + excerpt(text) + '"'; }

}  // namespace keel
