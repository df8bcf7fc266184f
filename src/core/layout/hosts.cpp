#include "core/layout/hosts.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <sstream>

#include "core/base/error.h"
#include "core/base/file.h"

namespace keel {
namespace {

bool is_host_name(const std::string& name) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  return !name.empty() && name.size() < 256 && name.front() != '-' && std::ranges::all_of(name, is_allowed);
}

// Has no name for an entry that is blank.
Host parse_entry(const std::string& entry, const std::string& place) {
  Host host;
  std::string count;
  std::string more;
  std::istringstream(entry) >> host.name >> count >> more;
  if (host.name.empty()) return host;
  if (const size_t colon = host.name.find(':'); colon != std::string::npos && count.empty()) {
    count = "slots=" + host.name.substr(colon + 1);
    host.name.resize(colon);
  }
  const char* end = count.data() + count.size();
  const bool has_count = count.starts_with("slots=") &&
                         std::from_chars(count.data() + 6, end, host.ranks).ptr == end && host.ranks > 0 &&
                         host.ranks <= (1 << 20);
  if (!is_host_name(host.name) || (!count.empty() && !has_count) || !more.empty()) {
    refuse(
        R"({}: cannot read "{}"; name a host file that exists, or write hosts as NAME, NAME:RANKS or NAME slots=RANKS)",
        place, entry.substr(0, 100));
  }
  return host;
}

}  // namespace

bool is_same_host(const std::string& a, const std::string& b) {
  return a == b || a.starts_with(b + '.') || b.starts_with(a + '.');
}

std::string read_host_file(const Path& file) {
  std::string text = read_file(file, int64_t{16} << 20);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    refuse("{}: saved as UTF-16; save it as UTF-8", file);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

std::vector<Host> read_hosts(const std::string& given) {
  std::error_code too_long;
  const bool is_file = fs::is_regular_file(given, too_long);
  if (const Path extension = Path(given).extension();
      !is_file && (extension == ".txt" || given.ends_with("hostfile") || given == "hosts")) {
    refuse("--hosts: there is no file {}; name one that exists, or list hosts as a:8,b:8", given);
  }
  const std::string text = is_file ? read_host_file(given) : given;

  std::vector<Host> hosts;
  std::map<std::string, size_t> known;
  std::istringstream lines(text);
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string place = is_file ? fmt::format("{}:{}", given, ++number) : "--hosts";
    std::istringstream entries(line.substr(0, line.find('#')));
    for (std::string entry; std::getline(entries, entry, ',');) {
      const Host host = parse_entry(entry, place);
      if (host.name.empty()) continue;
      if (const auto [found, is_new] = known.emplace(host.name, hosts.size()); is_new) {
        hosts.push_back(host);
      } else {
        int64_t& ranks = hosts[found->second].ranks;
        ranks = std::max<int64_t>(ranks, 1) + std::max<int64_t>(host.ranks, 1);
      }
    }
  }
  if (hosts.empty())
    refuse("--hosts \"{}\" names no host; list some, or leave it out to use this machine", given);
  return hosts;
}

std::vector<Host> place_ranks(const std::vector<Host>& hosts, const Mesh& mesh) {
  const int64_t group = mesh.size(Axis::kTensor);
  const int64_t groups = mesh.ranks() / group;
  const bool has_limits = std::ranges::any_of(hosts, [](const Host& host) { return host.ranks > 0; });
  std::vector<Host> placed;
  int64_t left = groups;
  for (int64_t i = 0; i < std::ssize(hosts); ++i) {
    const int64_t taken = has_limits ? std::min(std::max<int64_t>(hosts[i].ranks, 1) / group, left)
                                     : even_share(groups, std::ssize(hosts), i).count;
    if (taken > 0) placed.push_back({hosts[i].name, taken * group});
    left -= taken;
  }
  if (left > 0) {
    refuse("--hosts has room for {} of the layout's {} ranks{}; add hosts, or lower a degree in [parallel]",
           (groups - left) * group, mesh.ranks(),
           group > 1 ? fmt::format(", as each tensor group of {} stays on one host", group) : "");
  }
  return placed;
}

}  // namespace keel
