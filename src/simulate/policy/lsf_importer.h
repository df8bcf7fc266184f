// The import of LSF's files: queues in import_lsf.cpp, groups and fair share in import_lsf_shares.cpp, and
// limits and guarantees in import_lsf_resources.cpp.
#pragma once

#include <map>
#include <set>

#include "simulate/policy/config_section.h"

namespace keel::sim {

using LsfNames = std::vector<std::string>;

// What stands in the brackets of KEYWORD[...]; empty if the keyword stands alone, and nothing if it is
// absent.
std::optional<std::string> lsf_option(std::string_view text, std::string_view keyword);
// Split at spaces and commas, without the marks @ and / after a group's name.
LsfNames lsf_names(std::string_view text);
// Reads "[a, 10] [b, 25%]".
std::vector<std::pair<std::string, std::string>> lsf_pairs(std::string_view text);

class LsfImporter {
 public:
  explicit LsfImporter(const std::vector<ConfigFile>& files) : sections_(read_lsf_sections(files)) {}
  Imported run();

 private:
  struct Group {
    ConfigSection* section = nullptr;
    LsfNames users;
    LsfNames subgroups;
    std::set<std::string> members;  // those of its subgroups too
    bool has_everyone = false;
    std::string parent;
    std::optional<double> shares;
    bool is_in_tree = false;
  };

  std::vector<ConfigSection*> all(std::string_view kind);
  void read_groups();
  void assign_shares(ConfigSection& section, std::string_view key, const std::string& list,
                     const std::string& group);
  void enter_tree(const std::string& name);
  std::string fair_share();
  std::map<std::string, double> joined_priorities();
  std::string queues(bool has_fair_share);
  std::string preemption(ConfigSection& queue);
  std::string groups() const;

  // The lines "users = ..." and "groups = ..." that select these names. Without `by_group`, only the first.
  std::string consumers(LsfNames names, bool by_group = true) const;
  std::string limit_head(const std::string& name);
  std::string slot_limit(ConfigSection& section, std::string_view key, const std::string& scope);
  std::string user_limits();
  std::string limit(ConfigSection& section);
  std::string guarantees(ConfigSection& pool);
  std::string loans(ConfigSection& pool);

  std::deque<ConfigSection> sections_;
  std::map<std::string, Group> groups_;
  std::map<std::pair<std::string, std::string>, double> user_shares_;  // by user and group
  std::string default_shares_;
  std::set<std::string> limit_names_;
  double cycle_seconds_ = 60;
};

}  // namespace keel::sim
