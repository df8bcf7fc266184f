// Reads a dialogue's turns out of a record's fields. Each function throws BadRecord, with no place.
#pragma once

#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace keel {

Json make_turn(const char* role, std::string_view content);
// Whether a turn that has been read is what a tool answers.
bool is_result(const Json& turn);

// Text like "### Human: ...### Assistant: ...".
bool is_labelled_text(const Json& value);
// A turn or a list of turns, or its JSON as a cell of CSV holds it.
bool holds_turns(const Json& value);
// Appends the turns of either kind of value, with their roles and keys spelt as templates expect.
void add_turns(Json value, const std::string& field, Json& messages);

}  // namespace keel
