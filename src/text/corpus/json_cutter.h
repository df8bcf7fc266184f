// Cuts values out of JSON that is too large to parse whole. It follows only strings and nesting, so that a
// broken record spoils no other; simdjson's own streams end at the first one.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/search.h"

namespace keel {

// The offset after the first unescaped quote past `at`, which lies in a string or opens it; npos if none.
inline size_t json_string_end(std::string_view text, size_t at) {
  while ((at = text.find('"', at + 1)) != kNone) {
    size_t backslashes = 0;
    while (text[at - 1 - backslashes] == '\\') ++backslashes;
    if (backslashes % 2 == 0) return at + 1;
  }
  return kNone;
}

// Measures one string, object or array.
class JsonValueScanner {
 public:
  // The length of the value that starts `text`, or npos if `text` ends first. It can then be called again
  // with more of the text, and goes on where it stopped.
  size_t length(std::string_view text) {
    for (size_t at = std::exchange(scanned_, text.size()); at < text.size();) {
      const char c = is_in_string_ ? '"' : text[at++];
      if (c == '"') at = json_string_end(text, at - 1);
      is_in_string_ = at == kNone;
      if (c == '{' || c == '[') ++depth_;
      if (c == '}' || c == ']') --depth_;
      if (depth_ == 0) return at;
    }
    return kNone;
  }

 private:
  size_t scanned_ = 0;
  int64_t depth_ = 0;
  bool is_in_string_ = false;
};

// Passes on the objects of a list in JSON that arrives in blocks. Documents may follow each other, with any
// notices between them.
class JsonListReader {
 public:
  // Gets an object, as valid UTF-8 without control characters, and the line on which it starts.
  using Each = std::function<void(const std::string&, int64_t)>;

  // The list is the member `key` of a document; with `may_be_bare`, it may also be the document itself.
  JsonListReader(std::string_view key, bool may_be_bare, Each each)
      : quoted_key_('"' + std::string(key) + '"'), may_be_bare_(may_be_bare), each_(std::move(each)) {}

  void add(std::string_view block);

  // Of the value that has begun and not ended.
  size_t held_bytes() const { return held_.size(); }
  int64_t line() const { return line_; }
  bool is_cut_short() const { return is_in_document_ || is_in_list_; }
  bool has_whole_list() const { return has_whole_list_; }

 private:
  // Reads the value or the character that starts `text`. Returns its length, or npos if it is not whole yet.
  size_t read(std::string_view text);

  std::string quoted_key_;
  bool may_be_bare_;
  Each each_;
  std::string held_;
  JsonValueScanner scanner_;
  int64_t line_ = 1;
  bool is_in_document_ = false;
  bool is_after_key_ = false;
  bool is_in_list_ = false;
  bool has_whole_list_ = false;
};

}  // namespace keel
