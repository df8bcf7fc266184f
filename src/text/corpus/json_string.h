// Writes text as a JSON string, for formats whose records are handed on as JSON.
#pragma once

#include <string>
#include <string_view>

namespace keel {

// Bytes that are not UTF-8 are left for the reader of the JSON to find.
inline void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  json += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      json += "\\u00";
      json += kDigits[c >> 4];
      json += kDigits[c & 15];
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  json += '"';
}

}  // namespace keel
