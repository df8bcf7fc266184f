// Reads the fields of a record that holds a dialogue. Each function throws BadRecord, with no place.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "text/corpus/corpus_reader.h"

namespace keel {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw BadRecord(fmt::format(format, std::forward<Args>(args)...));
}

// Empty for a value that is not a string.
std::string_view string_in(const Json& value);
// Null counts as absent, since a table gives every record every column.
bool has_field(const Json& object, const std::string& key);
std::optional<std::string> first_field(const Json& object, std::initializer_list<const char*> keys);
// The first that is not blank text or an empty list either.
std::optional<std::string> first_filled(const Json& object, std::initializer_list<const char*> keys);
// Removes the field; null if there is none.
Json take_field(Json& object, const std::string& key);
// A cell of CSV, or a column with no fixed shape, holds a list or an object as its JSON.
Json unpacked(Json value, const std::string& name);

// What a part of a turn's content is, such as "text" or "image".
std::string type_of_part(const Json& part);
// A string, a number, a truth value, or a list of parts that are all text.
std::string text_of(const Json& value, const std::string& name);
// Trimmed, and in lower case.
std::string lower_trimmed(std::string_view name);

}  // namespace keel
