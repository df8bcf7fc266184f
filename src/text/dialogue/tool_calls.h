// Brings tools and their calls into OpenAI's present format, which templates expect. Each function throws
// BadRecord, with no place. `name` names the turn.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace keel {

class ChatFormat;

// Adds a call, or a list of them, that has only a name and arguments, and perhaps an id.
void add_calls(Json calls, const std::string& name, Json& turn);
// Checks the turn's "tool_calls", and moves an older "function_call" there.
void read_calls(Json& turn, const std::string& name);
// Moves the record's "functions" to its "tools", and removes the nulls that a table's schema has added to
// those and to the calls in its "messages".
void read_tools(Json& record);

// Templates differ: each call's arguments become what this one wants, and an assistant's null content becomes
// "" unless it takes null.
Json adapted(Json dialogue, const ChatFormat& format);

}  // namespace keel
