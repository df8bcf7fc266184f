#include "simulate/workload/values.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <chrono>

namespace keel::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool take(std::string_view& text, std::string_view any_of) {
  if (text.empty() || any_of.find(text[0]) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

// -1 if there are too few.
int take_digits(std::string_view& text, size_t fewest, size_t most) {
  int value = 0;
  size_t count = 0;
  for (; count < std::min(most, text.size()) && is_digit(text[count]); ++count)
    value = value * 10 + text[count] - '0';
  text.remove_prefix(count);
  return count < fewest ? -1 : value;
}

// Seconds after midnight in UTC.
std::optional<Time> parse_time_of_day(std::string_view text) {
  Time hour = take_digits(text, 1, 2);
  const Time minute = take(text, ":") ? take_digits(text, 2, 2) : -1;
  const Time second = take(text, ":") ? take_digits(text, 2, 2) : 0;
  if (take(text, ".,")) take_digits(text, 0, 9);
  take(text, " ");
  if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || second < 0 || second > 60) return std::nullopt;
  if (text == "AM" || text == "PM")
    return (hour % 12 + (text == "PM" ? 12 : 0)) * kHour + minute * 60 + second;
  Time offset = 0;
  if (const bool is_west = text.starts_with('-'); take(text, "+-")) {
    offset = take_digits(text, 2, 2) * kHour;
    take(text, ":");
    offset += take_digits(text, 0, 2) * 60;
    if (offset < 0) return std::nullopt;
    if (is_west) offset = -offset;
  }
  if (!text.empty() && text != "Z" && text != "UTC") return std::nullopt;
  return hour * kHour + minute * 60 + second - offset;
}

}  // namespace

bool is_missing(std::string_view text) {
  constexpr std::array<std::string_view, 11> kWords = {"unknown", "none", "n/a",    "na",   "nan", "nat",
                                                       "null",    "-",    "(null)", "#n/a", "\\n"};
  if (text.empty()) return true;
  return !is_digit(text[0]) && text.size() <= 7 && std::ranges::count(kWords, lower_case(text)) > 0;
}

char lone_mark(std::string_view text) {
  if (text.size() < 5 || text.size() > 7 || text[0] == '0') return 0;
  const char mark = text[text.size() - 4];
  return (mark == '.' || mark == ',') && std::ranges::count_if(text, is_digit) == std::ssize(text) - 1 ? mark
                                                                                                       : '\0';
}

std::string_view plain_numeral(std::string_view text, std::string_view decimal_mark, std::string& scratch) {
  for (const std::string_view space : {"\xC2\xA0", "\xE2\x80\xAF"}) {  // no-break ones
    const size_t at = text.find(space);
    if (at == std::string_view::npos || text.size() > 64) continue;
    const std::string spaced = fmt::format("{} {}", text.substr(0, at), text.substr(at + space.size()));
    return scratch = std::string(plain_numeral(spaced, decimal_mark, scratch));
  }
  // Were "1.234.567" always read, "1.234" beside it would pass for a fraction.
  const std::string_view marks = decimal_mark == "comma" ? ".,' " : ",' ";
  if (text.find_first_not_of("0123456789,.' ") != std::string_view::npos ||
      text.find_first_of(marks) == std::string_view::npos)
    return text;
  const size_t first = text.find_first_not_of("0123456789");
  const size_t last = text.find_last_not_of("0123456789");
  const bool groups = !decimal_mark.empty() && lone_mark(text) == (decimal_mark == "comma" ? '.' : ',');
  const bool has_fraction =
      !groups && (text[last] == ',' || text[last] == '.') && (first == last || text[first] != text[last]);
  const std::string_view whole = text.substr(0, has_fraction ? last : text.size());
  scratch.clear();
  for (size_t i = 0; i < whole.size(); ++i) {
    const bool is_mark = first < whole.size() && (whole.size() - i) % 4 == 0;
    if (is_mark == is_digit(whole[i])) return text;
    if (!is_mark) scratch += whole[i];
  }
  if (has_fraction) scratch.append(".").append(text.substr(last + 1));
  return scratch;
}

std::optional<Time> parse_date(std::string_view text) {
  const int year = take_digits(text, 4, 4);
  const int month = take(text, "-/.") ? take_digits(text, 1, 2) : -1;
  const int day = take(text, "-/.") ? take_digits(text, 1, 2) : -1;
  if (year < 0 || month < 0 || day < 0) return std::nullopt;
  const std::chrono::year_month_day date = std::chrono::year(year) / month / day;
  const std::optional<Time> clock = text.empty()         ? 0
                                    : take(text, "T -_") ? parse_time_of_day(text)
                                                         : std::nullopt;
  if (!date.ok() || !clock) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count() * kDay + *clock;
}

std::optional<Time> parse_year_last_date(std::string_view text, bool day_first) {
  const int first = take_digits(text, 1, 2);
  const int second = take(text, "-/.") ? take_digits(text, 1, 2) : -1;
  const int year = take(text, "-/.") ? take_digits(text, 4, 4) : -1;
  if (first < 0 || second < 0 || year < 0) return std::nullopt;
  return parse_date(
      fmt::format("{:04}-{:02}-{:02}{}", year, day_first ? second : first, day_first ? first : second, text));
}

std::string format_time(Time time) {
  if (time < 3652 * kDay || time > kLatestTime) return fmt::format("{}s", time);
  return fmt::format("{:%F %T}", std::chrono::sys_seconds(std::chrono::seconds(time)));
}

}  // namespace keel::sim
