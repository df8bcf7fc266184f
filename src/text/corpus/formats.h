// The formats of a corpus. One that is text says where its records end, and parses a run of them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"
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
struct TextFormat {
  // The length of the whole records that `text` starts with, or 0. More of the file follows `text`. This is
  // the serial part of reading, so it does the least it can.
  std::function<size_t(std::string_view text, bool is_first)> whole_records;
  std::function<void(const TextPiece&, RecordSink&)> parse;
  std::string long_record_advice;  // the likely cause of a record that is too long, and its cure
  char newline = '\n';
  std::vector<std::string> remarks;
};

// The `whole_records` of a format with a record a line.
inline size_t whole_line_records(std::string_view text, bool /*is_first*/) { return whole_lines(text); }

// Each looks at the start of the stream and takes nothing from it.
TextFormat json_format(TextStream& stream, bool expect_lines);
TextFormat plain_text_format(TextStream& stream, const Reading& reading);
TextFormat csv_format(const TextStream& stream, const Reading& reading, bool expect_tabs);

// Reads through the module beside the program. Refuses if this Keel was built without Parquet.
std::unique_ptr<CorpusReader> open_parquet(std::shared_ptr<Reading> reading, CorpusLimits limits);

}  // namespace keel
