// What all formats share: choosing, joining and filtering a record's fields, and accounting for the rest.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"
#include "text/corpus/corpus_reader.h"

namespace keel {

// One field of one record.
struct Value {
  enum class Kind : uint8_t {
    kMissing,
    kNull,
    kString,
    kScalar,    // a number or a truth value; `text` writes it out
    kUnusable,  // `text` says why, as in "is a list"
  };
  Kind kind = Kind::kMissing;
  std::string_view text;
};

// What can be remarked on once a file has been read.
enum class Event : uint8_t {
  kBad,
  kUndecoded,  // a bad record too
  kNonAscii,   // counted only while bad records are skipped
  kFiltered,
  kBlank,
  kNullPart,
  kRepeatedHeader,
  kKeptReturn,
  kUnquoted,
  kDialogue,
  kCount
};

// How often an event happened, and its first case.
struct Tally {
  int64_t count = 0;
  int64_t line = 0;
  std::string detail;
};
using Tallies = std::array<Tally, static_cast<size_t>(Event::kCount)>;

// One file being read; shared by its reader and its chunks.
class Reading {
 public:
  Reading(Path file, CorpusOptions options);

  const Path& file() const { return file_; }
  const CorpusOptions& options() const { return options_; }
  // The fields that a format must fetch, in the order of RecordSink::add's values.
  const std::vector<std::string>& fields() const { return fields_; }
  // How many of them hold the text: none for dialogues, whose records are passed on whole.
  size_t text_fields() const { return options_.dialogues ? 0 : options_.fields.size(); }

  // `no "text" field; found "id", "body". Pass --field body`, for the field of that index.
  std::string describe_missing(size_t field, const std::vector<std::string>& found) const;
  // The reader of a text format calls these before it hands out the first chunk, and each chunk.
  void set_encoding(const Encoding& encoding) { encoding_ = encoding; }
  void expect_chunk(bool is_last);
  const Encoding& encoding() const { return encoding_; }
  // Takes a chunk's counts; safe from several threads. With the last to come, it refuses a file whose bad
  // records show that it is in another encoding.
  void merge(const Tallies& tallies, int64_t documents);
  std::vector<std::string> remarks() const;

 private:
  void refuse_other_encoding() const;

  Path file_;
  CorpusOptions options_;
  std::vector<std::string> fields_;  // the text's, then the filter's, split_by and group_by
  Encoding encoding_;
  mutable std::mutex mutex_;
  Tallies tallies_;
  int64_t documents_ = 0;
  int64_t chunks_awaited_ = 0;
  bool is_all_read_ = false;
};

// Takes the records of one chunk.
class RecordSink {
 public:
  RecordSink(Reading& reading, const std::function<void(const Document&)>& take)
      : reading_(reading), take_(take) {}

  const Reading& reading() const { return reading_; }

  // A record with a value for each of Reading::fields(), its strings valid UTF-8. `names` lists the record's
  // fields for a message, and is called only if one is missing. `record`, as JSON, is only for dialogues.
  void add(std::span<const Value> values, int64_t line,
           const std::function<std::vector<std::string>()>& names = {}, std::string_view record = {});
  // Refuses a record, or counts it if bad ones are skipped. `problem` ends with its own cure.
  void bad(int64_t line, const std::string& problem);
  // Whether `bytes`, which start at `line`, are UTF-8, without NULs. If not, it is a bad record.
  bool check_text(std::string_view bytes, int64_t line);
  // The same for a cell of a binary format, which has no lines and no encoding, and may hold NULs.
  bool check_cell(std::string_view bytes, int64_t row);
  void tally(Event event, int64_t line, std::string_view detail = {});
  ReadCounts finish();

 private:
  bool is_usable(const Value& value, size_t field, int64_t line,
                 const std::function<std::vector<std::string>()>& names);
  void pass_on(const Document& document);

  Reading& reading_;
  const std::function<void(const Document&)>& take_;
  Tallies tallies_;
  int64_t documents_ = 0;
  int64_t empty_ = 0;
  std::string joined_;
};

// A chunk of any format. `parse` owns its bytes.
class RecordChunk final : public CorpusChunk {
 public:
  RecordChunk(std::shared_ptr<Reading> reading, std::function<void(RecordSink&)> parse)
      : reading_(std::move(reading)), parse_(std::move(parse)) {}

  ReadCounts parse(const std::function<void(const Document&)>& take) override {
    RecordSink sink(*reading_, take);
    parse_(sink);
    return sink.finish();
  }

 private:
  std::shared_ptr<Reading> reading_;
  std::function<void(RecordSink&)> parse_;
};

}  // namespace keel
