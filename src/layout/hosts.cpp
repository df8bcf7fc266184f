#include "layout/hosts.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <functional>
#include <map>
#include <sstream>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/file.h"
#include "base/system.h"
#include "base/units.h"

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

// A bare number is more likely the count in "gpu01,8".
bool is_host_name(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  return name.find_first_not_of("0123456789") != std::string::npos && name.front() != '-' &&
         std::ranges::all_of(name, is_allowed);
}

std::string read_host_file(const Path& file) {
  std::string text = read_text_file(file, int64_t{16} << 20);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

// Passes on what lies between line ends and `separators`, without comments, and adds the place to a refusal.
void for_each_entry(const std::string& text, const std::string& source, bool is_file,
                    std::string_view separators, const std::function<void(const std::string&)>& visit) {
  std::istringstream lines(text);
  int64_t number = 0;
  try {
    for (std::string line; std::getline(lines, line);) {
      ++number;
      std::string entry;
      bool is_in_range = false;
      for (const char c : line.substr(0, line.find('#'))) {
        if (c == '[' || c == ']') is_in_range = c == '[';
        if (is_in_range || separators.find(c) == std::string_view::npos) {
          entry += c;
        } else {
          visit(std::exchange(entry, {}));
        }
      }
      visit(entry);
    }
  } catch (const InputError& error) {
    refuse("{}{}: {}", source, is_file ? fmt::format(":{}", number) : "", error.what());
  }
}

// `total` counts the names of all entries so far.
std::vector<std::string> expand_counted(const std::string& list, int64_t& total) {
  std::vector<std::string> names = expand_host_list(list);
  total += std::ssize(names);
  if (total > kMostHosts) refuse("more than {} hosts are named; name fewer", format_count(kMostHosts));
  return names;
}

// The names, and the ranks that each takes.
std::pair<std::vector<std::string>, int64_t> parse_entry(const std::string& entry, int64_t& total) {
  std::string list;
  std::string count;
  std::string more;
  std::istringstream words(entry);
  words >> list >> count >> more;
  // Open MPI's limit on oversubscription.
  if (more.starts_with("max_slots=") || more.starts_with("max-slots=")) words >> (more = "");
  if (const size_t colon = list.find(':'); colon != std::string::npos && count.empty()) {
    count = "slots=" + list.substr(colon + 1);
    list.resize(colon);
  }
  int64_t ranks = 0;
  const char* end = count.data() + count.size();
  const bool has_count = count.starts_with("slots=") &&
                         std::from_chars(count.data() + 6, end, ranks).ptr == end && ranks > 0 &&
                         ranks <= (1 << 20) && !list.empty();
  const std::vector<std::string> names = expand_counted(list, total);
  if (!std::ranges::all_of(names, is_host_name) || (!count.empty() && !has_count) || !more.empty()) {
    refuse(
        "cannot read {}; name a host file that exists, or write hosts as NAME, NAME:RANKS or NAME "
        "slots=RANKS",
        quote(entry));
  }
  return {names, ranks};
}

}  // namespace

bool is_same_host(std::string_view a, std::string_view b) {
  if (a.size() > b.size()) std::swap(a, b);
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b.substr(0, a.size()), {}, lower, lower) &&
         (a.size() == b.size() || b[a.size()] == '.');
}

std::string own_host() {
  return environment(kOwnHostVariable).value_or(environment("SLURMD_NODENAME").value_or(host_name()));
}

bool is_this_host(const std::string& name) {
  return is_same_host(name, host_name()) || name == own_host() || name == "localhost";
}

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

std::vector<Host> read_hosts(const std::string& given) {
  std::error_code too_long;
  const bool is_file = fs::is_regular_file(given, too_long);
  if (const Path extension = Path(given).extension();
      !is_file && (extension == ".txt" || given.ends_with("hostfile") || given == "hosts")) {
    refuse("--hosts: there is no file {}; name one that exists, or list hosts as a:8,b:8", given);
  }
  std::vector<Host> hosts;
  std::map<std::string, size_t> known;
  int64_t total = 0;
  const auto add = [&](const std::string& entry) {
    const auto [names, ranks] = parse_entry(entry, total);
    for (const std::string& name : names) {
      if (const auto [found, is_new] = known.emplace(name, hosts.size()); is_new) {
        hosts.push_back({name, ranks});
      } else {
        int64_t& sum = hosts[found->second].ranks;
        sum = std::max<int64_t>(sum, 1) + std::max<int64_t>(ranks, 1);
      }
    }
  };
  for_each_entry(is_file ? read_host_file(given) : given, is_file ? given : "--hosts", is_file, ",", add);
  if (hosts.empty())
    refuse("--hosts \"{}\" names no host; list some, or leave it out to use this machine", given);
  return hosts;
}

std::vector<std::string> read_host_names(const Path& file) {
  std::vector<std::string> names;
  int64_t total = 0;
  for_each_entry(read_host_file(file), file, true, ", \t\r", [&](const std::string& entry) {
    for (std::string& name : expand_counted(entry, total)) {
      if (!is_host_name(name)) {
        refuse("{} is not a host's name; put blanks or commas between names, and # before a remark",
               quote(name));
      }
      names.push_back(std::move(name));
    }
  });
  return names;
}

int64_t stated_room(const std::vector<Host>& hosts) {
  if (std::ranges::all_of(hosts, [](const Host& host) { return host.ranks == 0; })) return 0;
  int64_t ranks = 0;
  for (const Host& host : hosts) ranks += std::max<int64_t>(host.ranks, 1);
  return ranks;
}

std::vector<Host> place_ranks(const std::vector<Host>& hosts, const Mesh& mesh, int64_t group) {
  if (group == 0) group = mesh.size(Axis::kTensor);
  const int64_t groups = mesh.ranks() / group;
  const bool has_limits = stated_room(hosts) > 0;
  std::vector<Host> placed;
  int64_t left = groups;
  for (int64_t i = 0; i < std::ssize(hosts); ++i) {
    const int64_t taken = has_limits ? std::min(std::max<int64_t>(hosts[i].ranks, 1) / group, left)
                                     : even_share(groups, std::ssize(hosts), i).count;
    if (taken > 0) placed.push_back({hosts[i].name, taken * group});
    left -= taken;
  }
  if (left > 0) {
    refuse("--hosts has room for {} of the layout's {} ranks{}; add hosts, or lower a parallel degree",
           (groups - left) * group, mesh.ranks(),
           group > 1 && group == mesh.size(Axis::kTensor)
               ? fmt::format(", as each tensor group of {} stays on one host", group)
               : "");
  }
  return placed;
}

}  // namespace keel
