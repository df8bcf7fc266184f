// Reads a dialogue's turns out of a record's fields. Each function throws BadRecord, with no place.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/json_fwd.h"
#include "core/text/corpus/corpus_reader.h"

namespace keel {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw BadRecord(fmt::format(format, std::forward<Args>(args)...));
}

// Null counts as absent, since a table gives every record every column.
bool has_field(const Json& object, const std::string& key);
std::optional<std::string> first_field(const Json& object, std::initializer_list<const char*> keys);
// Removes the field; null if there is none.
Json take_field(Json& object, const std::string& key);
// A cell of CSV, or a column with no fixed shape, holds a list or an object as its JSON.
Json unpacked(Json value, const std::string& name);
// A string, or a list of parts that are all text.
std::string text_of(const Json& value, const std::string& name);

Json make_turn(const char* role, std::string_view content);
// Text like "### Human: ...### Assistant: ...".
bool is_labelled_text(const Json& value);
// A list of turns, or its JSON as a cell of CSV holds it.
bool holds_turns(const Json& value);
// Appends the turns of either kind of value, with their roles and keys spelt as templates expect.
void add_turns(Json value, const std::string& field, Json& messages);

}  // namespace keel
