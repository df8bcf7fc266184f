#include "text/corpus/corpus_reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/corpus/file_kind.h"
#include "text/corpus/formats.h"

namespace keel {
namespace {

TextFormat choose_format(const std::string& name, TextStream& stream, Reading& reading) {
  reading.set_encoding(stream.encoding());
  if (name == "csv" || name == "tsv") return csv_format(stream, reading, name == "tsv");
  if (name != "text") return json_format(stream, name != "json");
  const std::string_view start = trimmed(stream.text());
  if (reading.options().dialogues && (start.starts_with('{') || start.starts_with('[')))
    return json_format(stream, /*expect_lines=*/false);
  if (reading.options().format == "auto" && (start.starts_with("{\"") || start.starts_with("[{\""))) {
    refuse("{}: is named like plain text but starts like JSON; {}, or \"text\" to train on it as it stands",
           reading.file(), how_to_set(reading.options(), "format", "jsonl"));
  }
  return plain_text_format(stream, reading);
}

class TextReader final : public CorpusReader {
 public:
  TextReader(std::shared_ptr<Reading> reading, const std::string& format, CorpusLimits limits)
      : reading_(std::move(reading)),
        limits_(limits),
        stream_(reading_->file(), reading_->options().encoding, format == "text"),
        format_(choose_format(format, stream_, *reading_)) {}

  std::unique_ptr<CorpusChunk> next() override {
    if (finished_) return nullptr;
    const size_t bytes = find_end();
    finished_ = stream_.ended() && bytes == stream_.text().size();
    reading_->expect_chunk(finished_);
    std::string text = stream_.take(bytes);
    const int64_t line = std::exchange(line_, line_ + count_byte(text, format_.newline));
    auto parse = [parse_piece = format_.parse, text = std::move(text), line,
                  is_first = std::exchange(is_first_, false), is_last = finished_](RecordSink& sink) {
      parse_piece({text, line, is_first, is_last}, sink);
    };
    return std::make_unique<RecordChunk>(reading_, std::move(parse));
  }

  int64_t bytes_read() const override { return stream_.disk_bytes_read(); }

  std::vector<std::string> remarks() const override {
    std::vector<std::string> all = stream_.remarks();
    for (const auto& more : {format_.remarks, reading_->remarks()})
      all.insert(all.end(), more.begin(), more.end());
    return all;
  }

 private:
  // Each try scans from the start, and the window grows by a share of itself, so a long record takes linear
  // time.
  size_t find_end() {
    for (size_t window = limits_.chunk_bytes;; window += window / 4 + 1) {
      window = std::min(window, limits_.record_bytes);
      stream_.fill(window + 1);
      if (stream_.text().size() <= window) return stream_.text().size();
      if (const size_t end = format_.whole_records(stream_.text().substr(0, window), is_first_); end > 0)
        return end;
      if (window == limits_.record_bytes) {
        refuse("{}:{}: a record may have at most {}, and this one is longer: {}", reading_->file(), line_,
               format_bytes(static_cast<int64_t>(window)), format_.long_record_advice);
      }
    }
  }

  std::shared_ptr<Reading> reading_;
  CorpusLimits limits_;
  TextStream stream_;
  TextFormat format_;
  int64_t line_ = 1;
  bool is_first_ = true;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<CorpusReader> open_corpus(const Path& file, const CorpusOptions& options,
                                          CorpusLimits limits) {
  auto reading = std::make_shared<Reading>(file, options);
  const std::string format = options.format == "auto" ? format_of_name(file) : options.format;
  if (is_parquet(file)) return open_parquet(std::move(reading), limits);
  if (format == "parquet") {
    const TextStream checked(file, "auto", /*is_plain_text=*/false);  // names what it is instead, if it can
    refuse("{}: does not start as Parquet does; copy it again or, if it is in another format, {}", file,
           how_to_set(options, "format", "NAME"));
  }
  return std::make_unique<TextReader>(std::move(reading), format, limits);
}

}  // namespace keel
