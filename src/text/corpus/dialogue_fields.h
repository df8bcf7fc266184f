// The fields in which the known layouts keep a dialogue's turns.
#pragma once

#include <array>

namespace keel {

inline constexpr std::array kDialogueFields = {
    "messages", "conversations", "conversation", "instruction", "input",  "context", "output",
    "response", "history",       "prompt",       "completion",  "system", "tools"};

}  // namespace keel
