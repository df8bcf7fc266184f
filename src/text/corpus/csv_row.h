// Splits one row of CSV or TSV into its cells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

inline constexpr size_t kMaxColumns = 65536;

struct CsvDialect {
  char delimiter = ',';  // equal to `newline` in a file of one column
  char newline = '\n';   // a CR before an LF belongs to it
  bool quoted = true;    // a cell may be enclosed in quotes, as in RFC 4180
  bool padded = false;   // a space follows each delimiter
};

struct CsvCell {
  std::string_view raw;  // without its enclosing quotes
  bool quoted = false;

  // The text, with doubled quotes made single in `scratch` if there are any.
  std::string_view text(std::string& scratch) const;
};

struct CsvRow {
  enum class Flaw : uint8_t { kNone, kOpenQuote, kTextAfterQuote, kTooWide };

  std::vector<CsvCell> cells;
  std::string_view raw;  // with its line ending
  bool has_end = false;  // whether it has one
  Flaw flaw = Flaw::kNone;

  // Reads the row that starts `text`, and removes it from `text`.
  void take(std::string_view& text, const CsvDialect& dialect);
  // The number of cells up to the last that holds more than white space.
  size_t width() const;
};

}  // namespace keel
