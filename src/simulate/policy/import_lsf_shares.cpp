#include <algorithm>

#include "simulate/policy/lsf_importer.h"
#include "simulate/workload/values.h"

namespace keel::sim {

void LsfImporter::read_groups() {
  for (ConfigSection* section : all("usergroup")) {
    const std::optional<std::string> name = section->take("GROUP_NAME");
    if (!name) section->reject("GROUP_NAME", "the group's name");
    Group group = {section};
    for (const std::string& member : lsf_names(section->take("GROUP_MEMBER").value_or(""))) {
      const auto subgroup = groups_.find(member);
      if (member == "all") {
        group.has_everyone = true;
      } else if (member == "!" || member.starts_with('~')) {
        section->ignore("GROUP_MEMBER", "imported without ! and ~; add the members to its [[group]]");
      } else if (subgroup == groups_.end()) {
        group.users.push_back(member);
        group.members.insert(member);
      } else if (member != *name) {
        if (subgroup->second.parent.empty()) subgroup->second.parent = *name;
        group.subgroups.push_back(member);
        group.members.insert(subgroup->second.members.begin(), subgroup->second.members.end());
        group.has_everyone |= subgroup->second.has_everyone;
      }
    }
    groups_[*name] = group;
  }
}

// `group` is empty for the top of the tree.
void LsfImporter::assign_shares(ConfigSection& section, std::string_view key, const std::string& list,
                                const std::string& group) {
  const auto give = [&](const std::string& name, double shares) {
    const auto found = groups_.find(name);
    if (found == groups_.end()) {
      user_shares_[{name, group}] = shares;
    } else if (!found->second.is_in_tree) {
      found->second.parent = group;
      found->second.shares = shares;
      if (found->second.has_everyone)
        section.ignore(key, "imported, but a group of all gets only the jobs that the trace gives it");
      enter_tree(name);
    }
  };
  const std::vector<std::pair<std::string, std::string>> pairs = lsf_pairs(list);
  for (const auto& [written, amount] : pairs) {
    const double shares = parse_number(amount).value_or(0);
    if (shares <= 0) section.reject(key, "pairs such as [research, 10], with shares above 0");
    const std::string name = written.substr(0, written.find('@'));
    const bool is_rest = name == "default" || name == "others";
    if (is_rest && group.empty()) {
      default_shares_ = fmt::format("{}_shares = {}\n", name, shares);
    } else if (is_rest) {
      LsfNames rest = groups_[group].users;
      rest.insert(rest.end(), groups_[group].subgroups.begin(), groups_[group].subgroups.end());
      std::erase_if(rest, [&](const std::string& member) {
        return std::ranges::any_of(
            pairs, [&](const auto& pair) { return pair.first == member || pair.first == member + '@'; });
      });
      for (const std::string& member : rest)
        give(member, name == "default" ? shares : shares / static_cast<double>(rest.size()));
    } else if (written.ends_with('@') && groups_.contains(name)) {
      for (const std::string& user : groups_[name].members) user_shares_.try_emplace({user, group}, shares);
    } else {
      give(name, shares);
    }
  }
}

// A group's own shares count only below one that a queue gives shares to.
void LsfImporter::enter_tree(const std::string& name) {
  constexpr size_t kMostGroups = 1024;  // as in LSF; it also bounds the recursion
  Group& group = groups_[name];
  if (groups_.size() > kMostGroups) group.section->reject("GROUP_NAME", "one of at most 1,024 groups");
  group.is_in_tree = true;
  if (const auto list = group.section->take("USER_SHARES"))
    return assign_shares(*group.section, "USER_SHARES", *list, name);
  for (const std::string& member : group.subgroups) {
    if (groups_[member].section->take("USER_SHARES"))
      assign_shares(*group.section, "USER_SHARES", "[" + member + ", 1]", name);
  }
}

// A policy has one set of shares, so the first that is defined serves all queues that have any.
std::string LsfImporter::fair_share() {
  std::optional<std::string> chosen;
  std::vector<ConfigSection*> sources = all("parameters");
  int own_accounts = 0;
  for (ConfigSection& section : sections_) {
    const bool is_queue = section.kind() == "queue";
    const std::string_view key = is_queue ? "FAIRSHARE" : "USER_SHARES";
    if (!is_queue && section.kind() != "hostpartition") continue;
    const std::optional<std::string> value = section.take(key);
    if (!value) continue;
    own_accounts += is_queue ? 1 : 0;
    const std::string list = lsf_option(*value, "USER_SHARES").value_or(*value);
    if (!chosen) {
      assign_shares(section, key, *(chosen = list), "");
      sources.push_back(&section);
    } else if (lsf_pairs(list) != lsf_pairs(*chosen)) {
      section.ignore(key, "the first shares that were defined serve all queues");
    }
  }
  if (!chosen) return "";
  std::map<std::string, std::string> values;
  // LSF counts a user's use in each queue apart, unless they are joined.
  const auto joins_others = [](ConfigSection* queue) { return queue->take("FAIRSHARE_QUEUES").has_value(); };
  if (own_accounts > 1 && std::ranges::none_of(all("queue"), joins_others)) values["per_queue"] = "true";
  for (ConfigSection* queue : all("queue")) {
    if (own_accounts > 1 && joins_others(queue))
      queue->ignore("FAIRSHARE_QUEUES", "imported, but use counts across all queues with fair share");
  }
  for (ConfigSection* section : sources) {
    for (const char* key :
         {"hist_hours", "cpu_time_factor", "run_time_factor", "run_job_factor", "gpu_run_time_factor"}) {
      if (const auto number = section->take_number(key)) values[key] = fmt::to_string(*number);
    }
    for (const std::string key : {"hist_run_time", "gpu_hist_run_time"}) {
      if (section->take("enable_" + key)) values[key] = section->take_yes("enable_" + key) ? "true" : "false";
    }
  }
  std::string toml = "\n[fair_share]\nkind = \"lsf\"\nby = \"listed-group\"\n" + default_shares_;
  for (const auto& [key, value] : values) toml += fmt::format("{} = {}\n", key, value);
  return toml;
}

std::string LsfImporter::groups() const {
  std::string toml;
  for (const auto& [name, group] : groups_) {
    if (!group.is_in_tree && group.section->take("USER_SHARES"))
      group.section->ignore("USER_SHARES", "no queue gives this group shares");
    toml += "\n[[group]]\nname = " + toml_string(name) + "\n";
    if (!group.parent.empty()) toml += "parent = " + toml_string(group.parent) + "\n";
    if (group.shares) toml += fmt::format("shares = {}\n", *group.shares);
    // A group has one parent in a policy, so any other names its members.
    LsfNames users = group.users;
    for (const std::string& member : group.subgroups) {
      const Group& subgroup = groups_.at(member);
      if (subgroup.parent != name)
        users.insert(users.end(), subgroup.members.begin(), subgroup.members.end());
    }
    toml += list_line("users", users);
  }
  for (const auto& [who, shares] : user_shares_) {
    toml += fmt::format("\n[[user]]\nname = {}\n{}shares = {}\n", toml_string(who.first),
                        who.second.empty() ? "" : "group = " + toml_string(who.second) + "\n", shares);
  }
  return toml;
}

}  // namespace keel::sim
