// Parses one JSON record and fetches its fields.
#pragma once

#include <memory>
#include <string_view>

#include "text/corpus/record_sink.h"

namespace keel {

class JsonRecordParser {
 public:
  // With `allow_strings`, a record that is a string is the document.
  JsonRecordParser(RecordSink& sink, bool allow_strings);
  ~JsonRecordParser();

  // kPaddingBytes after `record` must be readable. `ends_file` says that nothing, not even LF, follows it.
  void parse(std::string_view record, int64_t line, bool ends_file);

 private:
  class State;
  std::unique_ptr<State> state_;
};

// The same for a table's cell that holds a JSON value.
class JsonCellParser {
 public:
  JsonCellParser();
  ~JsonCellParser();

  // The value at `path` within `cell`, or the whole for an empty path. Its text lasts until the next call.
  Value fetch(std::string_view cell, std::string_view path);
  // Adds the fields of that cell, each after `prefix`.
  void list(const std::string& prefix, std::vector<std::string>& names) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel
