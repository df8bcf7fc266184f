// LSF's times, which are local and usually have no year. Results are seconds since 1970, or 0.
#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace keel {

// "Dec 28 19:56", perhaps with seconds, a year and a letter.
double lsf_time(const std::string& text, double now, bool is_past);
// The start and the end of "[YEAR/]MONTH/DAY/HOUR/MINUTE-...", as a reservation has that does not recur.
std::pair<double, double> lsf_window(std::string_view text, double now);

}  // namespace keel
