#include "text/corpus/csv_header.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "base/encoding.h"
#include "base/error.h"
#include "base/search.h"
#include "base/units.h"
#include "text/corpus/text_format.h"

namespace keel {
namespace {

constexpr int64_t kMostTitleLines = 100;
// In the order of corpus_delimiters(), after "auto".
constexpr std::string_view kDelimiters = ",;\t|";

// The same for names that differ only in letter case, Unicode form, invisible marks or surrounding spaces.
std::string folded(std::string_view name) {
  constexpr size_t kLongestName = 1000;
  name = name.substr(0, kLongestName);
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_CASEFOLD | UTF8PROC_COMPAT |
                                                           UTF8PROC_COMPOSE | UTF8PROC_IGNORE);
  utf8proc_uint8_t* bytes = nullptr;
  const auto count = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name),
                                  &bytes, kOptions);
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return std::string(
      trimmed(count < 0 ? name : std::string_view(reinterpret_cast<const char*>(bytes), count)));
}

// A line read as the header, with one delimiter.
struct Candidate {
  CsvDialect dialect;
  int64_t line = 0;
  std::string_view raw;
  bool is_too_wide = false;
  size_t filled = 0;  // cells that are not blank
  std::vector<std::string> names;
  std::vector<std::vector<size_t>> columns;  // those that match each field

  size_t matches() const { return columns.size() - std::ranges::count(columns, std::vector<size_t>()); }
  auto rank() const { return std::pair(matches(), names.size()); }
};

Candidate read_candidate(std::string_view text, CsvDialect dialect, const std::vector<std::string>& fields) {
  Candidate candidate{.dialect = dialect};
  dialect.padded = true;
  CsvRow row;
  row.take(text, dialect);
  candidate.raw = row.raw;
  candidate.is_too_wide = row.flaw == CsvRow::Flaw::kTooWide;
  if (row.flaw != CsvRow::Flaw::kNone && !candidate.is_too_wide) row.cells.clear();
  std::vector<std::string> keys;
  std::string scratch;
  for (const CsvCell& cell : row.cells) {
    candidate.names.emplace_back(cell.text(scratch));
    keys.push_back(folded(candidate.names.back()));
    candidate.filled += keys.back().empty() ? 0 : 1;
  }
  for (const std::string& field : fields) {
    const bool has_exact = std::ranges::count(candidate.names, field) > 0;
    const std::string key = folded(field);
    std::vector<size_t>& columns = candidate.columns.emplace_back();
    for (size_t i = 0; i < keys.size(); ++i) {
      if (has_exact ? candidate.names[i] == field : keys[i] == key) columns.push_back(i);
    }
  }
  return candidate;
}

// The best reading of each line, up to a few past the first that names all fields.
std::vector<Candidate> read_candidates(std::string_view sample, int64_t line, CsvDialect dialect,
                                       std::string_view delimiters, const std::vector<std::string>& fields) {
  std::vector<Candidate> candidates;
  for (int64_t last_line = kMostTitleLines + 1; !sample.empty() && line <= last_line; ++line) {
    std::optional<Candidate> best;
    for (const char delimiter : delimiters) {
      dialect.delimiter = delimiter;
      Candidate candidate = read_candidate(sample, dialect, fields);
      if (!best || candidate.rank() > best->rank()) best = std::move(candidate);
    }
    if (!best) break;
    best->line = line;
    if (best->matches() == fields.size()) last_line = std::min(last_line, line + 3);
    candidates.push_back(*std::move(best));
    sample.remove_prefix(std::min(sample.find(dialect.newline), sample.size() - 1) + 1);
  }
  return candidates;
}

// A name that was not decoded matches no field, so this comes before saying that one is missing.
void check_decoded(const Candidate& line, const Reading& reading) {
  reading.encoding().check(line.raw, reading.file().native(), line.line,
                           how_to_set(reading.options(), "encoding", "NAME"));
}

const Candidate& choose_header(const std::vector<Candidate>& candidates, const Reading& reading) {
  const auto is_row = [](const Candidate& line) { return line.filled >= 2 && !line.raw.starts_with('#'); };
  const Candidate* chosen = nullptr;
  const Candidate* nearest = &candidates.front();
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Candidate& candidate = candidates[i];
    // Right below a full row, a line is a record that happens to hold a field's name.
    if (i > 0 && is_row(candidates[i - 1]) && candidates[i - 1].filled >= candidate.filled &&
        candidates[i - 1].dialect.delimiter == candidate.dialect.delimiter) {
      continue;
    }
    // And anywhere below a row, a lone name is a line of some cell.
    if (candidate.filled == 1 && std::any_of(candidates.data(), &candidate, is_row)) continue;
    const auto promise = [](const Candidate& c) {
      return std::pair(c.matches(), std::min<size_t>(c.filled, 2));
    };
    if (promise(candidate) > promise(*nearest)) nearest = &candidate;
    // A lone "Text" may be a title, so a wider header just below it wins.
    if (candidate.matches() == reading.fields().size() &&
        (chosen == nullptr || promise(candidate) > promise(*chosen))) {
      chosen = &candidate;
    }
  }
  if (chosen != nullptr) return *chosen;
  check_decoded(*nearest, reading);
  const size_t field = std::ranges::find(nearest->columns, std::vector<size_t>()) - nearest->columns.begin();
  refuse("{}:{}: {}, or add a header line that names the columns, below at most {} lines of title",
         reading.file(), nearest->line, reading.describe_missing(field, nearest->names), kMostTitleLines);
}

void check_size(const Candidate& line, const TextStream& stream, const Reading& reading) {
  if (line.is_too_wide) {
    refuse("{}:{}: has more than {} columns; check the file's line endings, or keep only the columns in use",
           reading.file(), line.line, kMaxColumns);
  }
  if (!stream.ended() && line.raw.find(line.dialect.newline) == kNone) {
    refuse(
        "{}:{}: the header must end within the file's first {}; check the file's line endings, or keep only "
        "the columns in use",
        reading.file(), line.line, format_bytes(TextStream::kBlockBytes));
  }
}

// The columns by which a table of dialogues may be known, after those that it must have.
std::vector<std::string> dialogue_columns(const Reading& reading) {
  std::vector<std::string> names = reading.fields();
  names.insert(names.end(), reading.options().fields.begin(), reading.options().fields.end());
  names.insert(names.end(), {"messages", "conversations", "conversation", "instruction", "input", "context",
                             "output", "response", "history", "prompt", "completion", "system", "tools"});
  return names;
}

// The first of the lines that name the most of `known`, with those names spelt as they are there.
Candidate choose_dialogue_header(const std::vector<Candidate>& candidates,
                                 const std::vector<std::string>& known, const Reading& reading) {
  Candidate chosen = *std::ranges::max_element(candidates, {}, &Candidate::matches);
  check_decoded(chosen, reading);
  for (size_t i = 0; i < known.size(); ++i) {
    if (i < reading.fields().size() && chosen.columns[i].empty())
      refuse("{}:{}: {}", reading.file(), chosen.line, reading.describe_missing(i, chosen.names));
    for (const size_t column : chosen.columns[i]) chosen.names[column] = known[i];
  }
  chosen.columns.resize(reading.fields().size());
  return chosen;
}

// Whether a space follows the header's delimiters, and no bare cell in it or the row below lacks one.
bool is_padded(std::string_view table, CsvDialect dialect) {
  dialect.padded = true;
  CsvRow row;
  bool has_space = false;
  for (const bool is_header : {true, false}) {
    row.take(table, dialect);
    for (const CsvCell& cell : std::span(row.cells).subspan(1)) {
      const bool follows_space = *(cell.raw.data() - (cell.quoted ? 2 : 1)) == ' ';
      if (!follows_space && !cell.quoted && !cell.raw.empty()) return false;
      has_space = has_space || (is_header && follows_space);
    }
  }
  return has_space;
}

// Much TSV has no quoting, and then a cell may start with a quotation. It shows by quotes that no quoting
// writer would have left so, in lines that each have the header's width.
bool has_literal_quotes(std::string_view records, const CsvHeader& header) {
  CsvDialect literal = header.dialect;
  literal.quoted = false;
  CsvRow row;
  for (std::string_view rest = records; !rest.empty();) {
    row.take(rest, literal);
    if (row.has_end && row.width() > 0 && row.cells.size() != header.cell_count) return false;
  }
  for (std::string_view rest = records; !rest.empty();) {
    row.take(rest, header.dialect);
    const bool spans_lines = row.raw.substr(0, row.raw.size() - 1).find(literal.newline) != kNone;
    if (row.flaw == CsvRow::Flaw::kTextAfterQuote || (row.flaw == CsvRow::Flaw::kOpenQuote && spans_lines))
      return true;
    if (std::ranges::any_of(
            row.cells, [](const CsvCell& cell) { return !cell.quoted && cell.raw.find('"') != kNone; })) {
      return true;
    }
  }
  return false;
}

}  // namespace

CsvHeader find_csv_header(const TextStream& stream, const Reading& reading, bool expect_tabs) {
  const std::string_view sample = stream.text();
  const CorpusOptions& options = reading.options();
  CsvHeader header;
  header.dialect.quoted = options.quoting != "none";
  const std::string_view first_end = sample.substr(std::min(sample.find_first_of("\r\n"), sample.size()), 3);
  if (first_end.starts_with('\r') && !first_end.starts_with("\r\n") && first_end != "\r\r\n")
    header.dialect.newline = '\r';

  std::string delimiters = expect_tabs ? "\t,;|" : std::string(kDelimiters);
  std::string_view rest = sample;
  // Excel's way to name the delimiter.
  const std::string_view first = rest.substr(0, rest.find_first_of("\r\n"));
  const size_t sep = first.starts_with('"') ? 1 : 0;
  if (first.size() == 5 + 2 * sep && folded(first.substr(sep, 4)) == "sep=") {
    delimiters = first.substr(sep + 4, 1);
    rest.remove_prefix(std::min(rest.find(header.dialect.newline), rest.size() - 1) + 1);
  }
  if (options.delimiter != "auto") {
    const std::vector<std::string> names = corpus_delimiters();
    delimiters = kDelimiters.substr(std::ranges::find(names, options.delimiter) - names.begin() - 1, 1);
  }
  header.bytes = sample.size();
  if (trimmed(rest).empty()) return header;

  const int64_t first_line = rest.size() == sample.size() ? 1 : 2;
  const std::vector<std::string> known = options.dialogues ? dialogue_columns(reading) : reading.fields();
  const std::vector<Candidate> candidates =
      read_candidates(rest, first_line, header.dialect, delimiters, known);
  // Where the first line is cut off, the names that it seems to lack may follow.
  check_size(candidates.front(), stream, reading);
  const Candidate chosen = options.dialogues ? choose_dialogue_header(candidates, known, reading)
                                             : choose_header(candidates, reading);
  check_size(chosen, stream, reading);
  for (size_t field = 0; field < chosen.columns.size(); ++field) {
    const std::vector<size_t>& columns = chosen.columns[field];
    if (columns.size() > 1) {
      refuse("{}:{}: columns {} and {} are both named {}; rename one", reading.file(), chosen.line,
             columns[0] + 1, columns[1] + 1, quote(reading.fields()[field]));
    }
    header.columns.push_back(columns[0]);
  }
  const size_t start = chosen.raw.data() - sample.data();
  header.dialect = chosen.dialect;
  header.bytes = start + chosen.raw.size();
  header.line = trimmed(chosen.raw);
  header.names = chosen.names;
  header.cell_count = chosen.names.size();
  header.width = header.cell_count;
  while (header.width > 1 && chosen.names[header.width - 1].empty()) --header.width;

  if (chosen.line > first_line) {
    header.remarks.push_back(
        fmt::format("took line {} as the header and ignored what is above it", chosen.line));
  }
  if (header.cell_count > 1 && header.dialect.delimiter != delimiters[0]) {
    header.remarks.push_back("took the delimiter to be " + quote({&header.dialect.delimiter, 1}));
  }
  if (header.cell_count == 1 && delimiters.size() > 1) header.dialect.delimiter = header.dialect.newline;
  if (is_padded(sample.substr(start), header.dialect)) {
    header.dialect.padded = true;
    header.remarks.emplace_back("ignored the space after each delimiter");
  }
  if (options.quoting == "auto" && header.dialect.delimiter == '\t' &&
      has_literal_quotes(sample.substr(header.bytes), header)) {
    header.dialect.quoted = false;
    header.remarks.emplace_back("took quotes to be part of the text, since its cells are not quoted");
  }
  return header;
}

}  // namespace keel
