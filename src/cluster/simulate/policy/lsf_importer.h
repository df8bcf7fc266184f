// The import of LSF's files: queues and fair share in import_lsf.cpp, and limits and guarantees
// in import_lsf_resources.cpp.
#pragma once

#include <map>

#include "cluster/simulate/policy/config_section.h"

namespace keel::sim {

using Words = std::vector<std::string>;

// What stands in the brackets of KEYWORD[...]; empty if the keyword stands alone, and nothing if it is
// absent.
std::optional<std::string> lsf_option(std::string_view text, std::string_view keyword);
// Split at spaces and commas, without the marks @ and / after a group's name.
Words lsf_names(std::string_view text);
// Reads "[a, 10] [b, 25%]".
std::vector<std::pair<std::string, std::string>> lsf_pairs(std::string_view text);

class LsfImporter {
 public:
  explicit LsfImporter(const std::vector<ConfigFile>& files) : sections_(read_lsf_sections(files)) {}
  Imported run();

 private:
  struct Group {
    Words users;
    std::string parent;
    std::optional<double> shares;
  };

  std::vector<ConfigSection*> all(std::string_view kind);
  void read_groups();
  void assign_shares(ConfigSection& section, std::string_view key, const std::string& list,
                     const std::string& group);
  std::string fair_share();
  std::string queues(bool has_fair_share);
  std::string preemption(ConfigSection& queue);
  std::string groups() const;

  // "users = ..." or "groups = ..." for each of the two that `names` has.
  Words consumers(const Words& names) const;
  std::string slot_limit(ConfigSection& section, std::string_view key, const std::string& scope);
  std::string user_limits();
  std::string limit(ConfigSection& section);
  std::string guarantees(ConfigSection& pool);
  std::string loans(ConfigSection& pool);

  std::deque<ConfigSection> sections_;
  std::map<std::string, Group> groups_;
  std::map<std::pair<std::string, std::string>, double> user_shares_;  // by user and group
  std::string default_shares_;
  double cycle_seconds_ = 60;
};

}  // namespace keel::sim
