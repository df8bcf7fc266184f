// Numbers and times as schedulers and spreadsheets write them. Each parser returns nothing for
// text that is not of its kind.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "scheduler/listing/fields.h"
#include "scheduler/slurm/tres.h"
#include "simulate/workload/workload.h"

namespace keel::sim {

// Empty, "Unknown", "None", "N/A" and the like.
bool is_missing(std::string_view text);

// The point or comma of "1.234" or "1,234", which may start a fraction or group the digits; else 0.
char lone_mark(std::string_view text);
// "1.234,5", "1,234.5" or "1 234,5" as "1234.5", in `scratch`; other text comes back as it is. A lone mark
// starts a fraction unless `decimal_mark`, "point" or "comma", names the other.
std::string_view plain_numeral(std::string_view text, std::string_view decimal_mark, std::string& scratch);
// ISO 8601 or "2024/03/01 08:00". One without a zone is read as it stands.
std::optional<Time> parse_date(std::string_view text);
// The same for "01/03/2024 08:00" or "1.3.2024".
std::optional<Time> parse_year_last_date(std::string_view text, bool day_first);
// A date for a time after 1980, else the seconds.
std::string format_time(Time time);

}  // namespace keel::sim
