// Finds the header and the delimiter of any table: a corpus, prompts, a trace of jobs or a table of runs.
#pragma once

#include <functional>

#include "text/corpus/csv_row.h"

namespace keel {

inline constexpr int64_t kMostTitleLines = 100;
// In the order of corpus_delimiters(), after "auto".
inline constexpr std::string_view kCsvDelimiters = ",;\t|";

// What the reader of a table makes of a line's names.
struct HeaderMatch {
  size_t known = 0;
  bool is_complete = false;  // no column that it needs is missing
};

struct CsvHeader {
  CsvDialect dialect;
  int64_t line = 0;      // from 1; 0 if the text is blank
  std::string_view raw;  // in the text, with its line ending
  size_t end = 0;        // the offset of the first row
  std::vector<std::string> names;
  bool is_too_wide = false;
  HeaderMatch match;
  std::vector<std::string> remarks;  // on what was passed over or guessed
};

// The first line of `text` whose match is complete. If there is none, the line that comes nearest, for a
// message. Of `delimiters`, the first wins a tie, and Excel's `sep=` line chooses unless there is only one.
CsvHeader find_csv_header(std::string_view text, const std::function<HeaderMatch(const CsvHeader&)>& match,
                          std::string_view delimiters = kCsvDelimiters, bool quoted = true);

}  // namespace keel
