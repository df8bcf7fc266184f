// expand_host_list.
#include <charconv>
#include <sstream>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "layout/hosts.h"

namespace keel {
namespace {

[[noreturn]] void refuse_list(const std::string& list) {
  refuse("cannot read the list of hosts {}, or it is too long; write ranges as gpu[08-10,12]", quote(list));
}

// "08-10,12". A range's numbers are as wide as its first.
std::vector<std::string> expand_numbers(const std::string& ranges, const std::string& list) {
  const auto number = [&](const std::string& digits) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || digits.size() > 10) refuse_list(list);
    return int64_t{value};
  };
  std::vector<std::string> numbers;
  std::istringstream stream(ranges);
  for (std::string range; std::getline(stream, range, ',');) {
    const std::string first = range.substr(0, range.find('-'));
    const int64_t last = number(range.substr(range.find('-') + 1));
    if (last < number(first) || last - number(first) + std::ssize(numbers) >= kMostHosts) refuse_list(list);
    for (int64_t i = number(first); i <= last; ++i) numbers.push_back(fmt::format("{:0{}}", i, first.size()));
  }
  if (numbers.empty()) refuse_list(list);
  return numbers;
}

}  // namespace

std::vector<std::string> expand_host_list(const std::string& list) {
  std::vector<std::string> hosts;
  std::vector<std::string> stems = {""};
  for (size_t at = 0; at <= list.size();) {
    if (at == list.size() || list[at] == ',') {
      if (!stems.front().empty()) hosts.insert(hosts.end(), stems.begin(), stems.end());
      stems = {""};
      ++at;
      continue;
    }
    const bool is_range = list[at] == '[';
    const size_t end = is_range ? list.find(']', at) : std::min(list.find_first_of("[,", at), list.size());
    if (end == std::string::npos) refuse_list(list);
    const std::string part = list.substr(at, end - at);
    const std::vector<std::string> endings =
        is_range ? expand_numbers(part.substr(1), list) : std::vector{part};
    at = is_range ? end + 1 : end;
    if (std::ssize(hosts) + std::ssize(stems) * std::ssize(endings) > kMostHosts ||
        stems.back().size() + endings.back().size() > 255)
      refuse_list(list);
    for (const std::string& stem : std::exchange(stems, {})) {
      for (const std::string& ending : endings) stems.push_back(stem + ending);
    }
  }
  return hosts;
}

}  // namespace keel
