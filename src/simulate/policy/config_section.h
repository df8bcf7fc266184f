// Settings of a scheduler that remember whether they were used, so that all others can be listed as ignored.
#pragma once

#include <deque>
#include <optional>

#include "simulate/policy/import.h"

namespace keel::sim {

class ConfigSection {
 public:
  ConfigSection(std::string kind, std::string place) : kind_(std::move(kind)), place_(std::move(place)) {}

  // In lower case.
  const std::string& kind() const { return kind_; }
  const std::string& place() const { return place_; }
  // Replaces an earlier value of the key. `remark` is as for ignore().
  void set(std::string_view key, std::string_view value, const std::string& place, std::string remark = {});

  // Keys match in any letter case. Each getter marks its key as used.
  std::optional<std::string> take(std::string_view key);
  // Refuses a value that is no number, or is negative.
  std::optional<double> take_number(std::string_view key);
  bool take_yes(std::string_view key);
  // Lists the key as ignored after all, with this remark.
  void ignore(std::string_view key, std::string remark);
  [[noreturn]] void reject(std::string_view key, std::string_view rule);
  void list_ignored(std::vector<std::string>& ignored) const;

 private:
  struct Item {
    std::string key;
    std::string value;
    std::string place;
    std::string remark;
    bool is_used = false;
  };
  Item* find(std::string_view key);

  std::string kind_;
  std::string place_;
  std::vector<Item> items_;
};

// The sections between Begin and End. Each row of one that is a table becomes a section of its own.
std::deque<ConfigSection> read_lsf_sections(const std::vector<ConfigFile>& files);

}  // namespace keel::sim
