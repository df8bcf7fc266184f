// Turns text as people save it into UTF-8, and shows any bytes safely in a message. Text is UTF-8 unless a
// byte-order mark or the user names another encoding: nothing is guessed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/path.h"

namespace keel {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// The cure for a reader whose command has that flag.
inline constexpr std::string_view kPassEncoding = "pass --encoding NAME";

// A file is not text in the encoding that it was read in.
class EncodingError : public InputError {
 public:
  using InputError::InputError;
};

// What a file is read as.
struct Encoding {
  enum class Origin : uint8_t { kDefault, kNamed, kMarked };
  std::string name = "UTF-8";
  Origin origin = Origin::kDefault;

  // What is wrong at `at`, which find_undecoded() gave, and the cure. `how_to_name` is as kPassEncoding, or
  // empty where the user cannot name one.
  std::string explain(std::string_view text, size_t at, std::string_view how_to_name) const;
  // Throws EncodingError unless all of `text`, which starts at `line` of `place`, was decoded.
  void check(std::string_view text, std::string_view place, int64_t line, std::string_view how_to_name) const;
};

// Why `name` cannot be given to a TextDecoder, to follow the name in a message; empty if it can.
std::string encoding_name_problem(const std::string& name);

// Decodes one file, block by block. What cannot be decoded comes out as bytes that are not UTF-8, so that
// whoever checks a record can name its line.
class TextDecoder {
 public:
  // `declared` is a name that iconv knows, or "auto" for UTF-8. A byte-order mark overrules it.
  explicit TextDecoder(std::string declared = "auto") : declared_(std::move(declared)) {}

  // Replaces the file's next bytes, text[from..], by their UTF-8; a cut character is held back for the next
  // call. The first call must bring some kilobytes, or the whole file.
  void decode(std::string& text, size_t from, bool is_last);

  // Both are known after the first call. The remark says what was done; there is none for plain UTF-8.
  const Encoding& encoding() const { return encoding_; }
  std::optional<std::string> remark() const;

 private:
  class Converter;

  std::string declared_;
  Encoding encoding_;
  std::shared_ptr<Converter> converter_;  // null for UTF-8
  std::string held_back_;
  bool started_ = false;
};

// The whole of a file's `bytes` as UTF-8. Throws EncodingError with `place` and the line. `declared` is the
// value of --encoding, for a command that has that flag.
std::string decode_text(std::string bytes, std::string_view place,
                        const std::optional<std::string>& declared = std::nullopt);
// The same for a file, which is refused if it is missing or larger than `limit_bytes`.
std::string read_text_file(const Path& file, int64_t limit_bytes,
                           const std::optional<std::string>& declared = std::nullopt);
// For a line of decoded text: files that were joined with `cat` keep their marks.
std::string_view without_mark(std::string_view line);

// The offset of the first byte that is not ASCII, or npos.
size_t find_non_ascii(std::string_view text, size_t from = 0);
// The same for a byte that is not part of valid UTF-8.
size_t find_invalid_utf8(std::string_view text);
// The same for that or a NUL, which is how UTF-16 without a mark shows.
size_t find_undecoded(std::string_view text);
// The start of `text` on one line, with control characters and bytes that are not UTF-8 written as escapes.
std::string excerpt(std::string_view text);
// That, in double quotes.
std::string quote(std::string_view text);

}  // namespace keel
