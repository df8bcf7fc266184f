// The words and numbers of what schedulers print and are configured with.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

// Of ASCII letters only.
std::string lower_case(std::string_view text);
// The parts between any of `separators`, without empty ones.
std::vector<std::string_view> split_words(std::string_view text, std::string_view separators = " \t\r");
// The parts between the occurrences of `separator`, empty ones too.
std::vector<std::string_view> split_at(std::string_view text, std::string_view separator);
// Finite, and at most 10^15 in size.
std::optional<double> parse_number(std::string_view text);
// A whole number; Slurm's "2K" is 2,048.
std::optional<int64_t> parse_count(std::string_view text);
// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);

}  // namespace keel
