// Reads documents from a corpus file in chunks that threads can parse side by side.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/path.h"
#include "text/corpus/corpus_options.h"

namespace keel {

// The views last until the callback that was given them returns. With CorpusOptions::dialogues, `text` is the
// whole record as JSON, whatever the file's format.
struct Document {
  std::string_view text;   // valid UTF-8; empty only with CorpusOptions::keep_empty
  std::string_view split;  // the value of CorpusOptions::split_by, if that is set
  std::string_view group;  // the value of CorpusOptions::group_by, if that is set
  int64_t line = 0;        // where the record starts, from 1; the row in a Parquet file
};

// Thrown by whoever takes a document, to make its record a bad one. The message has no place, and ends with a
// cure.
class BadRecord : public InputError {
 public:
  using InputError::InputError;
};

// Records that gave no document, or an empty one.
struct ReadCounts {
  int64_t empty = 0;
  int64_t filtered = 0;
  int64_t bad = 0;  // only with CorpusOptions::skip_bad_records
};

// Whole records, not yet parsed. It owns its bytes and may move to another thread.
class CorpusChunk {
 public:
  virtual ~CorpusChunk() = default;
  // Passes each document in order. Refuses a bad record with its file and line, unless those are skipped.
  virtual ReadCounts parse(const std::function<void(const Document&)>& take) = 0;
};

// For one thread at a time.
class CorpusReader {
 public:
  virtual ~CorpusReader() = default;
  // The next few hundred kilobytes, or one larger record; null at the end.
  virtual std::unique_ptr<CorpusChunk> next() = 0;
  // How many of the file's bytes on disk have been read.
  virtual int64_t bytes_read() const = 0;
  // What was normalised, such as the encoding or line endings, a sentence each. Complete once all is parsed.
  virtual std::vector<std::string> remarks() const = 0;
};

// No document depends on these sizes; tests make them small.
struct CorpusLimits {
  size_t chunk_bytes = size_t{256} << 10;
  size_t record_bytes = size_t{200} << 20;  // a longer record is refused
};

// Refuses a file that is no corpus, or a table that lacks a field.
std::unique_ptr<CorpusReader> open_corpus(const Path& file, const CorpusOptions& options,
                                          CorpusLimits limits = {});

// The files that names, folders and globs relative to `base` stand for, in an order that is the same on every
// machine. Refuses one that matches nothing, and notes on standard error what it leaves out.
std::vector<Path> find_corpus_files(const std::vector<std::string>& patterns, const Path& base);

}  // namespace keel
