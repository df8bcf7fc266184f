// A trace that is a table: CSV, or sacct's text.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "simulate/workload/formats.h"
#include "simulate/workload/values.h"
#include "text/corpus/csv_header.h"

namespace keel::sim {
namespace {

constexpr size_t kMostLinesOfCells = 1000;

struct Header {
  std::string delimiter;
  Columns columns;
};

// sacct takes any text as its delimiter. Its names are all letters, so the delimiter follows the first.
std::string text_after_first_word(std::string_view line) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto from = std::ranges::find_if_not(line, is_letter);
  const std::string text(from, std::find_if(from, line.end(), is_letter));
  return text.find_first_of(" \"_0123456789") != std::string::npos ? "" : text;
}

// The line as it was split, unless a delimiter of sacct's splits it better.
Header read_header(const CsvHeader& line, const TraceOptions& options) {
  const std::string delimiter(1, line.dialect.delimiter);
  Header header = {delimiter, Columns(line.names, delimiter, options)};
  const std::string own = text_after_first_word(trimmed(line.raw));
  if (own.empty() || own == delimiter) return header;
  const Words names = split_at(line.raw, own);
  Header other = {own, Columns({names.begin(), names.end()}, own, options)};
  const auto merit = [](const Header& one) {
    return std::tuple(one.columns.found(), one.columns.headers().size(), one.delimiter.size());
  };
  return merit(other) > merit(header) ? other : header;
}

// Takes the lines up to the first row.
Header take_header(Lines& lines, const WorkloadBuilder& builder) {
  const CsvHeader line = find_csv_header(lines.sample(), [&](const CsvHeader& candidate) {
    const Columns columns = read_header(candidate, builder.options()).columns;
    return HeaderMatch{columns.found(), columns.lacking().empty()};
  });
  Header header = read_header(line, builder.options());
  if (line.match.is_complete) {
    lines.pop(line.line + count_byte(trimmed(line.raw), '\n'));
    return header;
  }
  if (lines.peek(1).value_or("").starts_with("-----")) {
    refuse("{}: is in columns of fixed width, which cut values short; export with `{}`", builder.file(),
           kSacctCommand);
  }
  const std::vector<std::string>& names = header.columns.headers();
  if (names.size() < 2) {
    refuse(
        "{}: is no trace that Keel knows; give the Standard Workload Format, the output of sacct -P or sacct "
        "--json, lsb.acct, or CSV with a header",
        builder.file());
  }
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min<size_t>(names.size(), 20); ++i) shown.push_back(quote(names[i]));
  refuse("{}:{}: {}. The header, which the table must have, was read as {}{}", builder.file(), line.line,
         header.columns.lacking(), fmt::join(shown, ", "), names.size() > shown.size() ? ", ..." : "");
}

// Whether a spreadsheet or a script has saved sacct's output again, as proper CSV.
bool has_quoted_cells(Lines& lines, const Header& header) {
  if (header.delimiter == "|")
    return lines.peek().value_or("").starts_with('"') && lines.peek()->ends_with('"');
  for (size_t ahead = 0; ahead < 1000 && lines.peek(ahead); ++ahead) {
    const std::string_view line = *lines.peek(ahead);
    if (line.starts_with('"') || line.find(header.delimiter + '"') != std::string_view::npos) return true;
  }
  return false;
}

void read_csv_rows(Lines& lines, const Header& header, WorkloadBuilder& builder) {
  const CsvDialect dialect = {.delimiter = header.delimiter[0], .padded = true};
  const std::vector<std::string>& names = header.columns.headers();
  size_t needed = names.size();
  while (!header.columns.is_used(needed - 1)) --needed;
  CsvRow row;
  std::string joined;
  std::vector<std::string> scratch(names.size());
  Words cells;
  for (size_t used = 1; const auto line = lines.peek(); lines.pop(used)) {
    std::string_view text = *line;
    row.take(text, dialect);
    for (used = 1; row.flaw == CsvRow::Flaw::kOpenQuote && used < kMostLinesOfCells && lines.peek(used);
         ++used) {
      if (used == 1) joined = *line;
      joined.append("\n").append(*lines.peek(used));
      if (lines.peek(used)->find('"') != std::string_view::npos) row.take(text = joined, dialect);
    }
    if (row.flaw != CsvRow::Flaw::kNone) {
      used = 1;
      builder.skip(kUnreadable, lines.number(), "its quotes do not pair up");
      continue;
    }
    if (row.width() == 0 || (row.width() == 1 && line->starts_with('#'))) continue;
    if (row.cells.size() < needed || row.width() > names.size()) {
      builder.skip(kUnreadable, lines.number(),
                   fmt::format("{} cells under {} names", row.cells.size(), names.size()));
      continue;
    }
    cells.clear();
    for (size_t i = 0; i < needed; ++i) cells.push_back(row.cells[i].text(scratch[i]));
    if (std::equal(cells.begin(), cells.end(), names.begin())) continue;
    header.columns.add_row(cells, lines.number(), builder);
  }
}

}  // namespace

void read_table(Lines& lines, WorkloadBuilder& builder) {
  const Header header = take_header(lines, builder);
  builder.remark("columns read: " + header.columns.describe());
  if (header.delimiter.size() > 1 || (header.columns.is_sacct() && !has_quoted_cells(lines, header))) {
    read_sacct_rows(lines, header.delimiter, header.columns, builder);
  } else {
    read_csv_rows(lines, header, builder);
  }
}

}  // namespace keel::sim
