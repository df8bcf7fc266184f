#include "scheduler/lsf/times.h"

#include <algorithm>
#include <ctime>

#include "scheduler/listing/fields.h"

namespace keel {
namespace {

constexpr double kDaySeconds = 86400;
constexpr double kYearSeconds = 365.2425 * kDaySeconds;
// A time that is expected may also have passed a while ago.
constexpr double kFurthestSeconds = kYearSeconds - 30 * kDaySeconds;

double in_year(std::tm time, int64_t year) {
  time.tm_year = static_cast<int>(year - 1900);
  time.tm_isdst = -1;
  return static_cast<double>(std::mktime(&time));
}

double last_until(const std::tm& time, double latest) {
  int64_t year = 1970 + static_cast<int64_t>((latest + 2 * kDaySeconds) / kYearSeconds);
  double seconds = in_year(time, year);
  for (int tries = 0; tries < 2 && seconds > latest; ++tries) seconds = in_year(time, --year);
  return seconds;
}

double window_edge(std::string_view text, double latest) {
  const Words parts = split_at(text, "/");
  const auto is_small = [](std::string_view part) { return whole_number_in(part).value_or(10000) < 10000; };
  if (parts.size() < 4 || parts.size() > 5 || !std::ranges::all_of(parts, is_small)) return 0;
  const auto from_end = [&](size_t place) { return static_cast<int>(count_in(parts[parts.size() - place])); };
  std::tm time{};
  time.tm_mon = from_end(4) - 1;
  time.tm_mday = from_end(3);
  time.tm_hour = from_end(2);
  time.tm_min = from_end(1);
  return parts.size() == 5 ? in_year(time, from_end(5)) : last_until(time, latest);
}

}  // namespace

double lsf_time(const std::string& text, double now, bool is_past) {
  std::tm time{};
  const char* rest = strptime(text.c_str(), "%b %d %H:%M", &time);
  if (rest == nullptr) return 0;
  for (const std::string_view word : split_words(rest)) {
    if (word.size() == 3 && word[0] == ':') time.tm_sec = static_cast<int>(count_in(word.substr(1)));
    if (word.size() == 4 && count_in(word) > 1970) return in_year(time, count_in(word));
  }
  return last_until(time, now + (is_past ? kDaySeconds : kFurthestSeconds));
}

std::pair<double, double> lsf_window(std::string_view text, double now) {
  const Words edges = split_at(text, "-");
  const double end = edges.size() == 2 ? window_edge(edges[1], now + kFurthestSeconds) : 0;
  return {end > 0 ? window_edge(edges[0], end) : 0, end};
}

}  // namespace keel
