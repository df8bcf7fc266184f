// Gives a dialogue the shapes that a template takes, where templates differ.
#pragma once

#include "text/dialogue/chat_format.h"

namespace keel {

// Whether the template writes a call's arguments as JSON only if they are that already. Most take an object.
bool wants_arguments_as_text(const ChatFormat& format);

// Each call's arguments become what the template wants, and an assistant's null content becomes "" unless the
// template takes null. Throws BadRecord.
Json adapted(Json dialogue, const ChatFormat& format);

}  // namespace keel
