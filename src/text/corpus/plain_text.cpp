// Plain text, with a document a file, a paragraph or a line.

#include "base/error.h"
#include "base/strings.h"
#include "text/corpus/formats.h"
#include "text/corpus/json_string.h"

namespace keel {
namespace {

void add_document(std::string_view text, int64_t line, RecordSink& sink) {
  if (!sink.check_text(text, line)) return;
  if (!sink.reading().options().dialogues) {
    const Value value = {Value::Kind::kString, text};
    sink.add({&value, 1}, line);
    return;
  }
  std::string record = "{\"text\":";
  append_json_string(record, text);
  sink.add({}, line, {}, record += '}');
}

void parse_text_lines(const TextPiece& piece, RecordSink& sink) {
  std::string_view rest = piece.text;
  for (int64_t line = piece.line; !rest.empty(); ++line) {
    const std::string_view text = take_line(rest);
    if (trimmed(text).empty()) {
      sink.tally(Event::kBlank, line);
    } else {
      add_document(text, line, sink);
    }
  }
}

size_t whole_paragraphs(std::string_view text, bool /*is_first*/) {
  for (size_t end = whole_lines(text); end > 0;) {
    const size_t start = whole_lines(text.substr(0, end - 1));
    if (trimmed(text.substr(start, end - start)).empty()) return end;
    end = start;
  }
  return 0;
}

void parse_paragraphs(const TextPiece& piece, RecordSink& sink) {
  std::string_view rest = piece.text;
  for (int64_t line = piece.line; !rest.empty(); ++line) {
    const int64_t first_line = line;
    const char* start = rest.data();
    const char* end = start;
    for (std::string_view text; !trimmed(text = take_line(rest)).empty(); ++line)
      end = text.data() + text.size();
    if (end != start) add_document({start, end}, first_line, sink);
  }
}

}  // namespace

TextFormat plain_text_format(TextStream& stream, const Reading& reading) {
  const CorpusOptions& options = reading.options();
  for (size_t field = 0; field < reading.fields().size(); ++field) {
    if (field == 0 && reading.fields()[0] == "text") continue;
    refuse("{}: is read as plain text, which has no field {}; if it is a table, {}", reading.file(),
           quote(reading.fields()[field]), how_to_set(options, "format", "csv"));
  }
  stream.normalise_line_ends();
  if (options.document == "line")
    return {whole_line_records, parse_text_lines, "put each document on a line of its own"};
  if (options.document == "paragraph")
    return {whole_paragraphs, parse_paragraphs,
            "no blank line ends the paragraph; " + how_to_set(options, "document", "line")};
  return {[](std::string_view, bool) { return size_t{0}; },
          [](const TextPiece& piece, RecordSink& sink) { add_document(piece.text, 1, sink); },
          "the whole file is one document; " + how_to_set(options, "document", "paragraph")};
}

}  // namespace keel
