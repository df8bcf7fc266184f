// The records of CSV and TSV.
#include <algorithm>

#include "text/corpus/csv_header.h"
#include "text/corpus/json_string.h"
#include "text/corpus/text_format.h"

namespace keel {
namespace {

class Csv final : public TextFormat {
 public:
  explicit Csv(CsvHeader header) : header_(std::move(header)) {}

  size_t whole_records(std::string_view text, bool is_first) const override {
    size_t end = is_first ? header_.bytes : 0;
    if (end > text.size()) return 0;
    // Before the first quote, every line is a row.
    const std::string_view bare = text.substr(0, header_.dialect.quoted ? text.find('"', end) : text.size());
    end = std::max(end, bare.rfind(newline()) + 1);
    CsvRow row;
    for (std::string_view rest = text.substr(end); !rest.empty();) {
      row.take(rest, header_.dialect);
      if (row.has_end) end += row.raw.size();
    }
    return end;
  }

  void parse(const Piece& piece, RecordSink& sink) const override {
    const size_t start = piece.is_first ? header_.bytes : 0;
    int64_t line = piece.line + count_byte(piece.text.substr(0, start), newline());
    CsvRow row;
    std::vector<Value> values(header_.columns.size());
    std::vector<std::string> scratch(values.size());
    for (std::string_view rest = piece.text.substr(start); !rest.empty();
         line += count_byte(row.raw, newline())) {
      row.take(rest, header_.dialect);
      if (!is_record(row, line, sink)) continue;
      for (size_t i = 0; i < values.size(); ++i) {
        const CsvCell& cell = row.cells[header_.columns[i]];
        values[i] = {Value::Kind::kString, cell.text(scratch[i])};
        if (i < sink.reading().text_fields()) remark_on(cell, line, sink);
      }
      sink.add(values, line, {}, sink.reading().options().dialogues ? as_json(row) : std::string());
    }
  }

  std::string explain_long_record(const CorpusOptions& options) const override {
    return "a quote is probably not closed; if quotes are plain text here, " +
           how_to_set(options, "quoting", "none");
  }
  char newline() const override { return header_.dialect.newline; }
  std::vector<std::string> remarks() const override { return header_.remarks; }

 private:
  // An empty cell is a field that the record lacks.
  std::string as_json(const CsvRow& row) const {
    std::string json = "{";
    std::string scratch;
    for (size_t i = 0; i < header_.width; ++i) {
      const std::string_view text = row.cells[i].text(scratch);
      append_json_string(json += i == 0 ? "" : ",", header_.names[i]);
      json += text.empty() ? ":null" : ":";
      if (!text.empty()) append_json_string(json, text);
    }
    return json + '}';
  }

  // Accounts for a row that is not.
  bool is_record(const CsvRow& row, int64_t line, RecordSink& sink) const {
    const size_t width = row.width();
    const bool is_whole = row.flaw == CsvRow::Flaw::kNone && row.cells.size() >= header_.width;
    // Spreadsheets write a blank line as bare delimiters, but a lone "" is an empty document.
    if (width == 0 && row.flaw == CsvRow::Flaw::kNone &&
        !(is_whole && row.cells.size() == 1 && row.cells[0].quoted)) {
      sink.tally(Event::kBlank, line);
    } else if (header_.cell_count > 1 && trimmed(without_mark(row.raw)) == header_.line) {
      sink.tally(Event::kRepeatedHeader, line);
    } else if (is_whole && width <= header_.cell_count) {
      return sink.check_text(row.raw, line);
    } else if (sink.check_text(row.raw, line)) {
      const int64_t last_line = line + count_byte(trimmed(row.raw), newline());
      const std::string extent = last_line == line ? "" : fmt::format(", which runs to line {},", last_line);
      sink.bad(line, fmt::format("the row{} {}", extent, explain(row, sink.reading().options())));
    }
    return false;
  }

  std::string explain(const CsvRow& row, const CorpusOptions& options) const {
    if (row.raw.starts_with("```")) return "is a Markdown code fence. Remove it";
    const std::string literal =
        "or, if quotes are plain text here, " + how_to_set(options, "quoting", "none");
    switch (row.flaw) {
      case CsvRow::Flaw::kOpenQuote:
        return "opens a quote that is not closed before the file ends. Close it " + literal;
      case CsvRow::Flaw::kTextAfterQuote:
        return "has text after a closing quote. Write a quote inside quotes as \"\" " + literal;
      case CsvRow::Flaw::kTooWide:
        return fmt::format("has more than {} cells. Check the file's line endings", kMaxColumns);
      default:
        return fmt::format(
            "has {} cell{} and the header {}: `{}`. Put quotes around a cell that holds {} or a line break",
            row.cells.size(), row.cells.size() == 1 ? "" : "s", header_.width, excerpt(trimmed(row.raw)),
            quote({&header_.dialect.delimiter, 1}));
    }
  }

  // What the reader cannot tell from the file alone.
  void remark_on(const CsvCell& cell, int64_t line, RecordSink& sink) const {
    if (cell.raw.find('\r') != std::string_view::npos) sink.tally(Event::kKeptReturn, line);
    if (cell.quoted && header_.dialect.delimiter == '\t' && sink.reading().options().quoting == "auto" &&
        std::ranges::none_of(cell.raw,
                             [](char c) { return c == '"' || c == '\t' || c == '\n' || c == '\r'; })) {
      sink.tally(Event::kUnquoted, line);
    }
  }

  CsvHeader header_;
};

}  // namespace

std::unique_ptr<TextFormat> csv_format(const TextStream& stream, const Reading& reading, bool expect_tabs) {
  return std::make_unique<Csv>(find_csv_header(stream, reading, expect_tabs));
}

}  // namespace keel
