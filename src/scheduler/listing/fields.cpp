#include "scheduler/listing/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/hash.h"
#include "base/units.h"

namespace keel {

std::string_view first_match(const PhraseRules& rules, std::string_view text, std::string_view otherwise) {
  for (const auto& [name, phrases] : rules) {
    if (std::ranges::any_of(phrases, [&](std::string_view phrase) { return contains(text, phrase); }))
      return name;
  }
  return otherwise;
}

std::optional<int64_t> whole_number_in(std::string_view text) {
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return {};
  const std::optional<double> value = parse_number(text);
  return value ? std::optional(static_cast<int64_t>(*value)) : std::nullopt;
}

int64_t count_in(std::string_view text) {
  const int64_t count = whole_number_in(text).value_or(0);
  return count <= 100'000'000 ? count : 0;
}

std::optional<double> parse_duration(std::string_view text, double unit_seconds) {
  if (const auto number = parse_number(text)) return std::clamp(*number * unit_seconds, -1e15, 1e15);
  if (text.find_first_of(":-") == std::string_view::npos) {
    const std::optional<double> seconds = parse_seconds(text);
    return seconds && *seconds <= 1e15 ? seconds : std::nullopt;
  }
  const size_t end = text.find_first_not_of("0123456789");
  const bool has_word = text.substr(end).starts_with(" day");  // "2 days 03:00:00", from Python
  const bool has_days = end > 0 && end <= 6 && (has_word || text[end] == '-');
  double seconds = has_days ? *parse_number(text.substr(0, end)) * 86400 : 0;
  if (has_days) text.remove_prefix((has_word ? text.find(' ', end + 1) : end) + 1);
  const auto colons = std::ranges::count(text, ':');
  if (colons > 2) return std::nullopt;
  double unit = has_days || colons == 2 ? 3600 : 60;
  for (int part = 0; part <= colons; ++part, unit /= 60) {
    const std::string_view digits = text.substr(0, text.find(':'));
    const std::optional<double> value = parse_number(digits);
    if (!value || *value < 0 || *value > 1e9) return std::nullopt;
    seconds += *value * unit;
    text.remove_prefix(std::min(text.size(), digits.size() + 1));
  }
  return seconds;
}

double local_seconds(std::tm time) {
  // glibc locks the time zone too, but the thread sanitizer cannot see that.
  static std::mutex zone;
  const std::scoped_lock lock(zone);
  time.tm_isdst = -1;
  return static_cast<double>(std::mktime(&time));
}

std::vector<int> indices_in(std::string_view text) {
  constexpr int64_t kMostGpuIndex = 255;
  std::set<int> indices;
  for (const std::string_view range : split_words(text, ",")) {
    const std::optional<int64_t> first = whole_number_in(range.substr(0, range.find('-')));
    const std::optional<int64_t> last = whole_number_in(range.substr(range.find('-') + 1));
    if (!first || !last || *last > kMostGpuIndex) return {};
    for (int64_t i = *first; i <= *last; ++i) indices.insert(static_cast<int>(i));
  }
  return {indices.begin(), indices.end()};
}

std::string label_text(std::string_view text) {
  constexpr size_t kMostLabelBytes = 100;
  std::string label = valid_utf8(text.substr(0, kMostLabelBytes + 4));
  for (char& c : label) {
    if ((static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') || c == '\x7F') c = ' ';
  }
  if (label.size() <= kMostLabelBytes && label == text) return label;
  size_t end = std::min(label.size(), kMostLabelBytes);
  while (end < label.size() && (label[end] & 0xC0) == 0x80) --end;
  return fmt::format("{}~{:08x}", std::string_view(label).substr(0, end), hash64(text) >> 32);
}

}  // namespace keel
