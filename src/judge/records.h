// Files of prompts and answers, read whole and with all their fields, in any format of a corpus.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/corpus/corpus_options.h"

namespace keel {

// Of a file of prompts or answers, and of a key.
inline constexpr int64_t kMostJudgingBytes = int64_t{256} << 20;

struct Record {
  Json fields;
  std::string place;  // FILE:LINE
  int64_t line = 0;

  // The value at a name such as "title" or "choices.0.text", if there is one; all parts of null are null. A
  // name that fits no key exactly may differ from one in the case of its letters, as spreadsheets' headers
  // do.
  const Json* find(std::string_view name) const;
  // A string, or a number written out. Empty for null and for a field that is missing; refuses a list or an
  // object.
  std::optional<std::string> text(std::string_view name) const;
  // The same for a field that must have a value. `cure` ends the refusal.
  std::string required_text(std::string_view name, std::string_view cure) const;
  // The first of `names` that it has.
  std::optional<std::string> first_of(const std::vector<std::string>& names) const;
  // The text of that field without white space around it; empty if there is none.
  std::string label(const std::vector<std::string>& names) const;
  // Its fields' names, for a message.
  std::string list_fields() const;
};

// A file, compressed or not, as UTF-8. `encoding` is the value of --encoding, if that applies. Refuses a
// larger one.
std::string read_text(const Path& file, int64_t most_bytes, const std::optional<std::string>& encoding);

bool is_plain_text(const Path& file, const CorpusOptions& options);

// A table's header is known by the `columns` that it may have. A line of plain text or a JSON string is a
// record with the first of them as its only field. Refuses a file with no records, or with more than 256 MiB
// of them.
std::vector<Record> read_records(const Path& file, const std::vector<std::string>& columns,
                                 CorpusOptions options);

}  // namespace keel
