// Finds out with which token a template ends an assistant's turn, by rendering a made-up dialogue.
#pragma once

#include <optional>
#include <string>

#include "text/dialogue/chat_format.h"

namespace keel {

// `format` need only be able to render and have its EOS ids. `given` is a marker that the user named.
TurnEnd find_turn_end(const ChatFormat& format, const std::optional<std::string>& given);

// The text of a made-up dialogue of two exchanges. Refuses if the template takes none.
std::string sample_text(const ChatFormat& format);

}  // namespace keel
