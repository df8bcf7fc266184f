// Help for a mistyped name.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

// The candidate closest to `word`, ignoring letter case; empty if none is plausibly what was meant.
std::optional<std::string> nearest_word(std::string_view word, const std::vector<std::string>& candidates);
// "a, b or c".
std::string list_choices(const std::vector<std::string>& choices);

}  // namespace keel
