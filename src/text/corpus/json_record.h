// Parses one JSON record and fetches its fields.
#pragma once

#include <simdjson.h>

#include <optional>
#include <string_view>

#include "text/corpus/record_sink.h"

namespace keel {

class JsonRecordParser {
 public:
  // With `allow_strings`, a record that is a string is the document.
  JsonRecordParser(RecordSink& sink, bool allow_strings);

  // kPaddingBytes after `record` must be readable. `ends_file` says that nothing, not even LF, follows it.
  void parse(std::string_view record, int64_t line, bool ends_file);

 private:
  RecordSink& sink_;
  bool allow_strings_;
  simdjson::dom::parser parser_;
  std::vector<Value> values_;
  std::vector<std::string> written_;  // the text of those that are numbers
};

// The same for a table's cell that holds a JSON value.
class JsonCellParser {
 public:
  // The value at `path` within `cell`, or the whole for an empty path. Its text lasts until the next call.
  Value fetch(std::string_view cell, std::string_view path);
  // Adds the fields of that cell, each after `prefix`.
  void list(const std::string& prefix, std::vector<std::string>& names) const;

 private:
  simdjson::dom::parser parser_;
  std::optional<simdjson::dom::element> root_;
  std::string written_;
};

}  // namespace keel
