// Finds the records of JSON Lines, of a JSON array, and of objects that each span several lines.
#include <algorithm>

#include "base/error.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/corpus/formats.h"
#include "text/corpus/json_cutter.h"
#include "text/corpus/json_record.h"

namespace keel {
namespace {

constexpr std::string_view kSpace = " \t\n";

void parse_json_lines(const TextPiece& piece, RecordSink& sink) {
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

// The offset after the value that starts at `at`, or npos if `text` ends first. It checks nothing.
size_t value_end(std::string_view text, size_t at) {
  if (text[at] != '"' && text[at] != '{' && text[at] != '[') return text.find_first_of(",]\n", at + 1);
  const size_t length = JsonValueScanner().length(text.substr(at));
  return length == kNone ? kNone : at + length;
}

size_t values_start(bool is_array, std::string_view text, bool is_first) {
  return is_array && is_first ? std::min(text.find('['), text.size()) + 1 : 0;
}

// A piece ends with a value, so each but the first starts before a comma or the closing bracket.
size_t whole_json_values(bool is_array, std::string_view text, bool is_first) {
  size_t end = 0;
  for (size_t at = values_start(is_array, text, is_first);
       (at = text.find_first_not_of(" \t\n,", at)) != kNone; end = at) {
    // Whatever follows the array is an error, which parse() need not wait for the file's end to report.
    if (is_array && text[at] == ']')
      return end == 0 && !trimmed(text.substr(at + 1)).empty() ? text.size() : end;
    at = value_end(text, at);
    if (at == kNone) break;
  }
  return end;
}

void parse_json_values(bool is_array, const TextPiece& piece, RecordSink& sink) {
  const std::string_view text = piece.text;
  JsonRecordParser parser(sink, /*allow_strings=*/is_array);
  int64_t line = piece.line;
  size_t counted = 0;
  const auto line_at = [&](size_t at) {
    line += count_byte(text.substr(counted, at - counted), '\n');
    counted = at;
    return line;
  };
  bool needs_comma = is_array && !piece.is_first;
  for (size_t at = values_start(is_array, text, piece.is_first);
       (at = text.find_first_not_of(kSpace, at)) != kNone;) {
    if (text[at] == ',') {
      needs_comma = false;
      ++at;
      continue;
    }
    // After these two there is no telling where a record starts, so they cannot be skipped.
    if (is_array && text[at] == ']') {
      at = text.find_first_not_of(kSpace, at + 1);
      if (at == kNone) return;
      refuse("{}:{}: more follows the end of the JSON array; keep one array in a file, or one object a line",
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
    needs_comma = is_array;
    at = end;
  }
  if (is_array && piece.is_last) {
    sink.bad(line_at(text.size()),
             "the file ends before the ] that closes its JSON array. Copy or write it again");
  }
}

}  // namespace

// Names mislead: Hugging Face writes JSON Lines as .json. So the first line decides, and the name only tells
// a broken first line from the start of a longer value.
TextFormat json_format(TextStream& stream, bool expect_lines) {
  stream.normalise_line_ends();
  std::string_view rest = trimmed(stream.text());
  const std::string_view first = trimmed(take_line(rest));
  const bool is_continued =
      !rest.empty() && (first.ends_with('{') || first.ends_with('[') || first.ends_with(','));
  const bool is_array = first.starts_with('[') && (!expect_lines || rest.empty() || is_continued);
  const bool spans_lines = is_continued && (first == "{" || (!expect_lines && first.starts_with('{')));
  if (!is_array && !spans_lines)
    return {whole_line_records, parse_json_lines, "write one JSON object a line, or a JSON array of them"};
  return {std::bind_front(whole_json_values, is_array), std::bind_front(parse_json_values, is_array),
          "a quote or bracket is not closed, or the records are wrapped in an object; write a bare array of "
          "them"};
}

}  // namespace keel
