// Brings tools and their calls into OpenAI's present format, which templates expect. Each function throws
// BadRecord, with no place. `name` names the turn.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace keel {

// Adds a call, or a list of them, that has only a name and arguments, and perhaps an id.
void add_calls(Json calls, const std::string& name, Json& turn);
// Checks the turn's "tool_calls", and moves an older "function_call" there.
void read_calls(Json& turn, const std::string& name);
// Moves the record's "functions" to its "tools", and removes the nulls that a table's schema has added to
// those and to the calls in its "messages".
void read_tools(Json& record);

// The function in a call or a tool, which some data sets do not wrap. T is Json or const Json.
template <class T>
T& function_of(T& call) {
  if (call.contains("function")) return call["function"];
  return call;  // NOLINT(bugprone-return-const-ref-from-parameter): no caller passes a temporary
}

}  // namespace keel
