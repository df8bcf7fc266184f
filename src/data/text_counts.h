// What was found in a corpus, and how a user is told.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace keel {

struct TextCounts {
  int64_t documents = 0;
  int64_t tokens = 0;   // with EOS
  int64_t bytes = 0;    // of the text, as UTF-8
  int64_t skipped = 0;  // bad records
  int64_t empty = 0;
  int64_t filtered = 0;
  int64_t duplicates = 0;
  int64_t unencodable_bytes = 0;
  int64_t special_token_strings = 0;

  // Only for dialogues.
  int64_t labels = 0;
  int64_t truncated = 0;
  int64_t nothing_to_learn = 0;  // left out for having no label
  int64_t partly_rendered = 0;   // have a turn that the template leaves out

  TextCounts& operator+=(const TextCounts& other);
};

Json to_json(const TextCounts& counts);
TextCounts text_counts_from_json(const Json& value);

// A phrase for each kind of thing that was left out or could not be encoded, such as "3 empty documents".
std::vector<std::string> describe_dropped(const TextCounts& counts);
// Refuses the corpus at `place` for giving no document, with what was left out of it.
[[noreturn]] void refuse_empty(const std::string& place, const TextCounts& counts);
// "1 document", "1,200 documents".
std::string count_of(int64_t count, std::string_view noun);

}  // namespace keel
