// Turns text as people save it into UTF-8, and shows any bytes safely in a message.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace keel {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

enum class Encoding : uint8_t { kUtf8, kUtf16Le, kUtf16Be, kUtf32Le, kUtf32Be, kWindows1252 };

// Decodes one file, block by block. It refuses nothing: what cannot be decoded comes out as bytes that are
// not UTF-8, so that whoever checks a record can name its line.
class TextDecoder {
 public:
  // `declared` is one of corpus_encodings(). A byte-order mark overrules it.
  explicit TextDecoder(std::string declared = "auto") : declared_(std::move(declared)) {}

  // Replaces the file's next bytes, text[from..], by their UTF-8; a few may be held back for the next call.
  // The first call must bring some kilobytes, or the whole file.
  void decode(std::string& text, size_t from, bool is_last);

  // UTF-8 while only ASCII has been seen.
  Encoding encoding() const { return encoding_.value_or(Encoding::kUtf8); }
  // What was done, as a sentence; nothing for plain UTF-8.
  std::optional<std::string> remark() const;

 private:
  size_t choose_by_start(std::string_view start);
  void choose_by_content(std::string& text, size_t from, bool is_last);

  std::string declared_;
  std::optional<Encoding> encoding_;
  std::string held_back_;
  bool started_ = false;
  bool marked_ = false;
};

// The offset of the first byte that is not part of valid UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);
// The start of `text` on one line, with control characters and bytes that are not UTF-8 written as escapes.
std::string excerpt(std::string_view text);
// That, in double quotes.
std::string quote(std::string_view text);

}  // namespace keel
