// The kinds of value that a policy's keys take. Each refuses a value of another kind.
#pragma once

#include "recipe/table_reader.h"
#include "simulate/policy/policy.h"

namespace keel::sim::keys {

inline constexpr int64_t kLargest = 1'000'000'000;

// "30m", or a number of seconds.
std::optional<Time> duration(const TableReader& table, const std::string& key, Time lowest = 0);
// A duration, "auto" or "never".
std::optional<Time> checkpoint(const TableReader& table, const std::string& key);
// A number of devices, or "25%".
std::optional<Amount> amount(const TableReader& table, const std::string& key, int64_t lowest);
std::optional<Amount> devices_or_nodes(const TableReader& table, int64_t lowest);
std::vector<std::string> names(const TableReader& table, const std::string& key);
std::string required_name(const TableReader& table);
Selector selector(const TableReader& table);

}  // namespace keel::sim::keys
