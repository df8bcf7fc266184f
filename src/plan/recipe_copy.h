// Writes overrides into a recipe's text.
#pragma once

#include <string>
#include <vector>

namespace keel {

// The recipe that `text` is with each KEY=VALUE applied. Comments and order are kept, unless a key lies where
// no single line can set it, as in an inline table; then the whole recipe is written anew.
std::string rewrite_recipe(const std::string& text, const std::vector<std::string>& overrides);

}  // namespace keel
