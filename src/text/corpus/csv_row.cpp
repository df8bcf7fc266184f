#include "text/corpus/csv_row.h"

#include <algorithm>

#include "base/search.h"
#include "base/strings.h"

namespace keel {
namespace {

size_t find_closing_quote(std::string_view text, size_t from) {
  size_t at = text.find('"', from);
  while (at != kNone && at + 1 < text.size() && text[at + 1] == '"') at = text.find('"', at + 2);
  return at;
}

}  // namespace

std::string_view CsvCell::text(std::string& scratch) const {
  if (!quoted || raw.find('"') == kNone) return raw;
  scratch.clear();
  for (size_t at = 0; at < raw.size();) {
    const size_t end = std::min(raw.find('"', at), raw.size()) + 1;
    scratch += raw.substr(at, end - at);
    at = end + 1;
  }
  return scratch;
}

void CsvRow::take(std::string_view& text, const CsvDialect& dialect) {
  cells.clear();
  flaw = Flaw::kNone;
  const auto find_line_end = [&](size_t from) {
    return std::min(text.find(dialect.newline, from), text.size());
  };
  size_t line_end = find_line_end(0);
  for (size_t at = 0; at <= line_end;) {
    if (dialect.padded && at > 0 && at < line_end && text[at] == ' ') ++at;
    CsvCell cell;
    if (dialect.quoted && at < line_end && text[at] == '"') {
      const size_t close = find_closing_quote(text, at + 1);
      if (close == kNone) flaw = Flaw::kOpenQuote;
      cell = {text.substr(at + 1, close - at - 1), true};
      at = close == kNone ? text.size() : close + 1;
      if (at > line_end) line_end = find_line_end(at);
    }
    std::string_view bare = text.substr(at, line_end - at);
    bare = bare.substr(0, bare.find(dialect.delimiter));
    at += bare.size() + 1;
    while (at > line_end && bare.ends_with('\r')) bare.remove_suffix(1);
    if (!cell.quoted) cell.raw = bare;
    if (cell.quoted && !trimmed(bare).empty()) flaw = Flaw::kTextAfterQuote;
    if (cells.size() < kMaxColumns) {
      cells.push_back(cell);
    } else {
      flaw = Flaw::kTooWide;
    }
  }
  has_end = line_end < text.size();
  raw = text.substr(0, line_end + 1);
  text.remove_prefix(raw.size());
}

size_t CsvRow::width() const {
  size_t count = cells.size();
  while (count > 0 && trimmed(cells[count - 1].raw).empty()) --count;
  return count;
}

}  // namespace keel
