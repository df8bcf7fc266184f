// The figures in schedulers' output, and text made fit to be a label.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"

namespace keel {

using Words = std::vector<std::string_view>;

// Names, each with the phrases that stand for it.
using PhraseRules = std::vector<std::pair<std::string_view, Words>>;
// The first name that has a phrase in the text.
std::string_view first_match(const PhraseRules& rules, std::string_view text, std::string_view otherwise);

// Empty unless the text is all digits, and at most 10^15.
std::optional<int64_t> whole_number_in(std::string_view text);
// The same, with 0 for anything else and for what is too large to be a count of hardware or jobs.
int64_t count_in(std::string_view text);
// [DAYS-][HOURS:]MINUTES:SECONDS, DAYS-HOURS[:MINUTES], "1h30m", or a number of `unit_seconds`.
std::optional<double> parse_duration(std::string_view text, double unit_seconds = 1);
// A time in the local zone, as seconds since 1970.
double local_seconds(std::tm time);
// "0-2,5" as GPU indices; empty if it is anything else.
std::vector<int> indices_in(std::string_view text);

// Valid, without control characters but line feeds and tabs, and of about 100 bytes at most. Text that had to
// change ends in a hash of the original, so that two names stay two.
std::string label_text(std::string_view text);

}  // namespace keel
