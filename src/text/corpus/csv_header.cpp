#include "text/corpus/csv_header.h"

#include <algorithm>
#include <tuple>

#include "base/encoding.h"
#include "base/strings.h"

namespace keel {
namespace {

char line_ending(std::string_view text) {
  const std::string_view first = text.substr(std::min(text.find_first_of("\r\n"), text.size()), 3);
  return first.starts_with('\r') && !first.starts_with("\r\n") && first != "\r\r\n" ? '\r' : '\n';
}

// The line that starts `text`, split at the delimiter that gives the most known names, or else the most.
CsvHeader read_as_header(std::string_view text, CsvDialect dialect, std::string_view delimiters,
                         const std::function<HeaderMatch(const CsvHeader&)>& match) {
  const auto merit = [](const CsvHeader& line) { return std::pair(line.match.known, line.names.size()); };
  CsvHeader best;
  CsvRow row;
  std::string scratch;
  for (const char delimiter : delimiters) {
    dialect.delimiter = delimiter;
    std::string_view rest = text;
    row.take(rest, {delimiter, dialect.newline, dialect.quoted, /*padded=*/true});
    CsvHeader line = {.dialect = dialect, .raw = row.raw, .is_too_wide = row.flaw == CsvRow::Flaw::kTooWide};
    if (row.flaw != CsvRow::Flaw::kNone && !line.is_too_wide) row.cells.clear();
    for (const CsvCell& cell : row.cells) line.names.emplace_back(cell.text(scratch));
    line.match = match(line);
    if (best.raw.empty() || merit(line) > merit(best)) best = std::move(line);
  }
  return best;
}

int64_t filled_cells(const CsvHeader& line) {
  return std::ranges::count_if(line.names, [](const std::string& name) { return !trimmed(name).empty(); });
}

// A lone "Text" may be a title, so a wider line wins a tie. Among lines that lack a column, only the first
// with a known name can be the header.
auto likelihood(const CsvHeader& line) {
  const HeaderMatch& match = line.match;
  return std::tuple(match.is_complete, match.known,
                    (match.is_complete || match.known == 0) && filled_cells(line) > 1);
}

}  // namespace

CsvHeader find_csv_header(std::string_view text, const std::function<HeaderMatch(const CsvHeader&)>& match,
                          std::string_view delimiters, bool quoted) {
  const CsvDialect dialect = {.newline = line_ending(text), .quoted = quoted};
  std::string_view rest = text;
  const auto next_line = [&] {
    rest.remove_prefix(std::min(rest.find(dialect.newline), rest.size() - 1) + 1);
  };
  const std::string_view first = text.substr(0, text.find_first_of("\r\n"));
  const size_t quotes = first.starts_with('"') ? 1 : 0;
  const bool has_sep = first.size() == 5 + 2 * quotes && lower_case(first.substr(quotes, 4)) == "sep=";
  if (has_sep && delimiters.size() > 1) delimiters = first.substr(quotes + 4, 1);
  if (has_sep) next_line();
  CsvHeader header = {.dialect = dialect, .end = text.size()};
  if (trimmed(rest).empty()) return header;

  const int64_t first_line = has_sep ? 2 : 1;
  int64_t last_line = kMostTitleLines + 1;
  bool has_rows = false;
  std::pair<int64_t, char> row_above;  // its filled cells and its delimiter
  for (int64_t line = first_line; !rest.empty() && line <= last_line; ++line, next_line()) {
    CsvHeader candidate = read_as_header(rest, dialect, delimiters, match);
    candidate.line = line;
    const int64_t filled = filled_cells(candidate);
    // Where one name makes a header, a record may hold it by chance: in a row right below another that is as
    // full, or as a line of a cell in any row above.
    const bool continues_rows =
        filled == 1 ? has_rows : row_above.first >= filled && row_above.second == candidate.dialect.delimiter;
    const bool is_row = filled > 1 && !candidate.raw.starts_with('#');
    row_above = {is_row ? filled : 0, candidate.dialect.delimiter};
    has_rows = has_rows || is_row;
    if (candidate.match.is_complete && candidate.match.known == 1 && continues_rows) continue;
    if (candidate.match.is_complete) last_line = std::min(last_line, filled > 1 ? line : line + 3);
    if (header.line == 0 || likelihood(candidate) > likelihood(header)) header = std::move(candidate);
  }

  header.end = header.raw.data() - text.data() + header.raw.size();
  if (header.line > first_line)
    header.remarks.push_back(
        fmt::format("took line {} as the header and ignored what is above it", header.line));
  if (header.names.size() > 1 && header.dialect.delimiter != delimiters[0])
    header.remarks.push_back("took the delimiter to be " + quote({&header.dialect.delimiter, 1}));
  if (header.names.size() == 1 && delimiters.size() > 1) header.dialect.delimiter = dialect.newline;
  return header;
}

}  // namespace keel
