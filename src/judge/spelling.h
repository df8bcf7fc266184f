// Forms in which texts are equal although an editor, a web page or a spreadsheet has respelt one of them.
#pragma once

#include <string>
#include <string_view>

namespace keel {

// In NFC and trimmed, with one space for each run of white space, no-break spaces included.
std::string folded_words(std::string_view text);
// The same in one letter case and width, for a name such as a language's.
std::string folded_name(std::string_view name);
// As folded_words, and "7" for "7.0", which pandas writes in a column that has gaps.
std::string folded_id(std::string_view id);

}  // namespace keel
