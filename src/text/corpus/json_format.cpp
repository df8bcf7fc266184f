// Finds the records of JSON Lines, of a JSON array, and of objects that each span several lines.
#include <algorithm>

#include "base/error.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/corpus/json_cutter.h"
#include "text/corpus/json_record.h"
#include "text/corpus/text_format.h"

namespace keel {
namespace {

constexpr std::string_view kSpace = " \t\n";

class JsonLines final : public TextFormat {
 public:
  size_t whole_records(std::string_view text, bool /*is_first*/) const override { return whole_lines(text); }

  void parse(const TextPiece& piece, RecordSink& sink) const override {
    JsonRecordParser parser(sink, /*allow_strings=*/false);
    std::string_view rest = piece.text;
    for (int64_t line = piece.line; !rest.empty(); ++line) {
      const std::string_view record = trimmed(without_mark(take_line(rest)));
      if (record.empty()) {
        sink.tally(Event::kBlank, line);
      } else {
        parser.parse(record, line, rest.empty() && !piece.text.ends_with('\n'));
      }
    }
  }

  std::string explain_long_record(const CorpusOptions& /*options*/) const override {
    return "write one JSON object a line, or a JSON array of them";
  }
};

// The offset after the value that starts at `at`, or npos if `text` ends first. It checks nothing.
size_t value_end(std::string_view text, size_t at) {
  if (text[at] != '"' && text[at] != '{' && text[at] != '[') return text.find_first_of(",]\n", at + 1);
  const size_t length = JsonValueScanner().length(text.substr(at));
  return length == kNone ? kNone : at + length;
}

// A piece ends with a value, so each but the first starts before a comma or the closing bracket.
class JsonValues final : public TextFormat {
 public:
  explicit JsonValues(bool is_array) : is_array_(is_array) {}

  size_t whole_records(std::string_view text, bool is_first) const override {
    size_t end = 0;
    for (size_t at = start_of(text, is_first); (at = text.find_first_not_of(" \t\n,", at)) != kNone;
         end = at) {
      // Whatever follows the array is an error, which parse() need not wait for the file's end to report.
      if (is_array_ && text[at] == ']')
        return end == 0 && !trimmed(text.substr(at + 1)).empty() ? text.size() : end;
      at = value_end(text, at);
      if (at == kNone) break;
    }
    return end;
  }

  void parse(const TextPiece& piece, RecordSink& sink) const override {
    const std::string_view text = piece.text;
    JsonRecordParser parser(sink, /*allow_strings=*/is_array_);
    int64_t line = piece.line;
    size_t counted = 0;
    const auto line_at = [&](size_t at) {
      line += count_byte(text.substr(counted, at - counted), '\n');
      counted = at;
      return line;
    };
    bool needs_comma = is_array_ && !piece.is_first;
    for (size_t at = start_of(text, piece.is_first); (at = text.find_first_not_of(kSpace, at)) != kNone;) {
      if (text[at] == ',') {
        needs_comma = false;
        ++at;
        continue;
      }
      // After these two there is no telling where a record starts, so they cannot be skipped.
      if (is_array_ && text[at] == ']') {
        at = text.find_first_not_of(kSpace, at + 1);
        if (at == kNone) return;
        refuse(
            "{}:{}: more follows the end of the JSON array; keep one array in a file, or one object a line",
            sink.reading().file(), line_at(at));
      }
      if (needs_comma) {
        refuse(
            "{}:{}: a comma is missing between two records, or a quote or bracket before them; repair the "
            "file",
            sink.reading().file(), line_at(at));
      }
      // A piece may end with a bare word, whose end only the next piece shows.
      const size_t end = piece.is_last ? value_end(text, at) : std::min(value_end(text, at), text.size());
      if (end == kNone) {
        sink.bad(
            line_at(at),
            "the file ends inside this record: it is cut short, or a quote or bracket is missing. Repair it");
        return;
      }
      parser.parse(text.substr(at, end - at), line_at(at), /*ends_file=*/false);
      needs_comma = is_array_;
      at = end;
    }
    if (is_array_ && piece.is_last) {
      sink.bad(line_at(text.size()),
               "the file ends before the ] that closes its JSON array. Copy or write it again");
    }
  }

  std::string explain_long_record(const CorpusOptions& /*options*/) const override {
    return "a quote or bracket is not closed, or the records are wrapped in an object; write a bare array of "
           "them";
  }

 private:
  size_t start_of(std::string_view text, bool is_first) const {
    return is_array_ && is_first ? std::min(text.find('['), text.size()) + 1 : 0;
  }

  bool is_array_;
};

}  // namespace

// Names mislead: Hugging Face writes JSON Lines as .json. So the first line decides, and the name only tells
// a broken first line from the start of a longer value.
std::unique_ptr<TextFormat> json_format(TextStream& stream, bool expect_lines) {
  stream.normalise_line_ends();
  std::string_view rest = trimmed(stream.text());
  const std::string_view first = trimmed(take_line(rest));
  const bool is_continued =
      !rest.empty() && (first.ends_with('{') || first.ends_with('[') || first.ends_with(','));
  if (first.starts_with('[') && (!expect_lines || rest.empty() || is_continued)) {
    return std::make_unique<JsonValues>(/*is_array=*/true);
  }
  if (is_continued && (first == "{" || (!expect_lines && first.starts_with('{')))) {
    return std::make_unique<JsonValues>(/*is_array=*/false);
  }
  return std::make_unique<JsonLines>();
}

}  // namespace keel
