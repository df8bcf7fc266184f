#include "simulate/policy/keys.h"

#include <algorithm>
#include <cmath>

#include "simulate/workload/values.h"

namespace keel::sim::keys {

std::optional<Time> duration(const TableReader& table, const std::string& key, Time lowest) {
  if (const std::string text = table.is_string(key) ? *table.string(key) : "";
      std::ranges::count(text, ':') == 1 && text.find('-') == std::string::npos) {
    table.reject(key, "is hours to LSF and minutes to Slurm; write it like \"1h30m\" or \"90s\"");
  }
  const std::optional<double> seconds =
      table.is_string(key) ? parse_duration(*table.string(key)).value_or(-1) : table.number(key, {});
  if (!seconds) return std::nullopt;
  if (*seconds < static_cast<double>(lowest) || *seconds > kLongestRun) {
    table.reject(
        key, fmt::format("must be a time from {}s to ten years, such as \"90s\", \"30m\", \"12h\" or \"7d\"",
                         lowest));
  }
  return std::llround(*seconds);
}

std::optional<Time> checkpoint(const TableReader& table, const std::string& key) {
  if (table.is_string(key) && table.string(key) == "auto") return kAutoCheckpoint;
  if (table.is_string(key) && table.string(key) == "never") return kNever;
  return duration(table, key, 1);
}

std::optional<Amount> amount(const TableReader& table, const std::string& key, int64_t lowest) {
  if (!table.is_string(key)) {
    const std::optional<int64_t> devices = table.integer(key, lowest, kLargest);
    return devices ? std::optional(Amount{.devices = *devices}) : std::nullopt;
  }
  const std::string text = *table.string(key);
  const double percent = text.ends_with('%') ? parse_number(text.substr(0, text.size() - 1)).value_or(0) : 0;
  if (percent <= 0 || percent > 100)
    table.reject(key, "must be a whole number, or a share of the cluster such as \"25%\"");
  return Amount{.share = percent / 100};
}

std::optional<Amount> devices_or_nodes(const TableReader& table, int64_t lowest) {
  if (table.one_of({"devices", "nodes"}) != "nodes") return amount(table, "devices", lowest);
  return Amount{.nodes = *table.integer("nodes", lowest, kMostDevices)};
}

std::vector<std::string> names(const TableReader& table, const std::string& key) {
  return table.strings(key).value_or(std::vector<std::string>());
}

std::string required_name(const TableReader& table) {
  table.require("name", "\"research\"");
  return table.string("name").value_or("");
}

Selector selector(const TableReader& table) {
  return {names(table, "users"), names(table, "groups"), names(table, "queues"), names(table, "qos")};
}

}  // namespace keel::sim::keys
