// Small operations on text. White space and letter case are ASCII's.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
std::string lower_case(std::string_view text);
// Without the white space at both ends.
std::string_view trimmed(std::string_view text);
// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);

// The length of `text` up to and with its last LF.
size_t whole_lines(std::string_view text);
// Removes the first line from `text` and returns it without its LF.
std::string_view take_line(std::string_view& text);
// The parts between any of `separators`, without empty ones.
std::vector<std::string_view> split_words(std::string_view text, std::string_view separators = " \t\r");
// The parts between the occurrences of `separator`, empty ones too.
std::vector<std::string_view> split_at(std::string_view text, std::string_view separator);

// Empty unless all of the text is a number of at most 10^15 in size.
std::optional<double> parse_number(std::string_view text);

}  // namespace keel
