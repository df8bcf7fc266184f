// The formats that are text: each says where its records end, and parses a run of them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/corpus/record_sink.h"
#include "text/corpus/text_stream.h"

namespace keel {

// Whole records, with kPaddingBytes readable after them.
struct TextPiece {
  std::string_view text;
  int64_t line = 1;  // of its first byte
  bool is_first = false;
  bool is_last = false;
};

// Holds no state of a reading, so that threads can share it.
class TextFormat {
 public:
  virtual ~TextFormat() = default;
  // The length of the whole records that `text` starts with, or 0. More of the file follows `text`. This is
  // the serial part of reading, so it does the least it can.
  virtual size_t whole_records(std::string_view text, bool is_first) const = 0;
  virtual void parse(const TextPiece& piece, RecordSink& sink) const = 0;
  // The likely cause of a record that is too long, and its cure.
  virtual std::string explain_long_record(const CorpusOptions& options) const = 0;
  virtual char newline() const { return '\n'; }
  virtual std::vector<std::string> remarks() const { return {}; }
};

// Each looks at the start of the stream and takes nothing from it.
std::unique_ptr<TextFormat> json_format(TextStream& stream, bool expect_lines);
std::unique_ptr<TextFormat> plain_text_format(TextStream& stream, const Reading& reading);
std::unique_ptr<TextFormat> csv_format(const TextStream& stream, const Reading& reading, bool expect_tabs);

}  // namespace keel
