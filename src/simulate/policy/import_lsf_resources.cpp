#include <algorithm>
#include <utility>

#include "simulate/policy/lsf_importer.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

// LSF writes the largest integer for no limit.
constexpr double kMostSlots = 1e9;

// As a policy has it, where "all" goes without saying.
LsfNames policy_names(LsfNames names) {
  if (std::ranges::count(names, "all") > 0)
    std::erase_if(names, [](const std::string& name) { return !name.starts_with('~'); });
  return names;
}

// Devices, or "25%" in quotes; empty if it is neither.
std::string toml_amount(const std::string& text) {
  const bool is_share = text.ends_with('%');
  const double number = parse_number(text.substr(0, text.size() - (is_share ? 1 : 0))).value_or(-1);
  return number < 0 ? "" : is_share ? toml_string(text) : fmt::to_string(number);
}

}  // namespace

std::string LsfImporter::consumers(LsfNames names, bool by_group) const {
  std::ranges::replace_if(
      names, [&](const std::string& name) { return groups_.contains(name) && groups_.at(name).has_everyone; },
      "all");
  names = policy_names(names);
  // A policy's lists must all hold, and LSF's is a union: groups that stand beside users become their
  // members.
  by_group &= std::ranges::all_of(
      names, [&](const std::string& name) { return name.starts_with('~') || groups_.contains(name); });
  LsfNames users, groups;
  for (const std::string& name : names) {
    const std::string mark = name.starts_with('~') ? "~" : "";
    const auto group = groups_.find(name.substr(mark.size()));
    if (group == groups_.end() || by_group || group->second.members.empty()) {
      (group != groups_.end() && by_group ? groups : users).push_back(name);
    } else {
      for (const std::string& member : group->second.members) users.push_back(mark + member);
    }
  }
  return list_line("users", users) + list_line("groups", groups);
}

std::string LsfImporter::slot_limit(ConfigSection& section, std::string_view key, const std::string& scope) {
  const std::optional<double> slots = section.take_number(key);
  if (!slots) return "";
  return limit_head(fmt::format("{} at {}", key, section.place())) +
         fmt::format("{}slots = {}\n", scope, std::min(*slots, kMostSlots));
}

std::string LsfImporter::user_limits() {
  const std::vector<ConfigSection*> rows = all("user");
  const auto name_of = [](ConfigSection* row) { return row->take("USER_NAME").value_or("default"); };
  // The default binds each user and each group that has no row.
  LsfNames users_with_rows;
  std::set<std::string> groups_without_rows;
  for (const auto& [name, group] : groups_) groups_without_rows.insert(name);
  for (ConfigSection* row : rows) {
    const std::string name = name_of(row);
    const std::string plain = name.substr(0, name.find('@'));
    groups_without_rows.erase(plain);
    if (name != "default" && !groups_.contains(name)) users_with_rows.push_back('~' + plain);
  }
  std::string toml;
  for (ConfigSection* row : rows) {
    const std::string name = name_of(row);
    if (name != "default") {
      toml += slot_limit(*row, "MAX_JOBS",
                         consumers(lsf_names(name)) + (name.ends_with('@') ? "per = \"user\"\n" : ""));
      continue;
    }
    toml += slot_limit(*row, "MAX_JOBS", consumers(users_with_rows) + "per = \"user\"\n");
    if (groups_without_rows.empty()) continue;
    toml += slot_limit(
        *row, "MAX_JOBS",
        list_line("groups", {groups_without_rows.begin(), groups_without_rows.end()}) + "per = \"group\"\n");
  }
  return toml;
}

// Time windows repeat a limit under its name.
std::string LsfImporter::limit_head(const std::string& name) {
  std::string unique = name;
  if (!limit_names_.insert(name).second)
    limit_names_.insert(unique += fmt::format(" ({})", limit_names_.size()));
  return "\n[[limit]]\nname = " + toml_string(unique) + "\n";
}

std::string LsfImporter::limit(ConfigSection& section) {
  const std::string name = section.take("NAME").value_or("at " + section.place());
  const auto skip = [&](std::string_view key, const std::string& why) {
    section.ignore(key, why + ", so the limit " + name + " is left out");
    return "";
  };
  for (const char* key : {"PER_HOST", "HOSTS", "APPS", "PER_APP", "LIC_PROJECTS", "PER_LIC_PROJECT"}) {
    const std::optional<std::string> value = section.take(key);
    if (value && (std::string_view(key).starts_with("PER") || *value != "all"))
      return skip(key, "Keel does not tell these apart");
  }
  std::string scope;
  LsfNames per, users;
  bool has_projects = false;
  for (const std::string kind : {"USER", "QUEUE", "PROJECT"}) {
    const std::string key = section.take("PER_" + kind) ? "PER_" + kind : kind + "S";
    const LsfNames names = lsf_names(section.take(key).value_or(""));
    if (key.starts_with("PER_")) per.push_back(kind == "PROJECT" ? "group" : lower_case(kind));
    if (kind == "USER") users = names;
    if (kind != "USER") scope += list_line(kind == "QUEUE" ? "queues" : "groups", policy_names(names));
    has_projects |= kind == "PROJECT" && !names.empty();
  }
  scope = consumers(users, !has_projects) + scope + list_line("per", per);

  std::string amounts;
  for (const char* key : {"slots", "jobs"}) {
    if (const auto most = section.take_number(key))
      amounts += fmt::format("{} = {}\n", key, std::min(*most, kMostSlots));
  }
  bool has_devices = false;
  for (const auto& [resource, amount] : lsf_pairs(section.take("RESOURCE").value_or(""))) {
    if (resource.starts_with("ngpus") && !toml_amount(amount).empty() && !std::exchange(has_devices, true)) {
      amounts += "devices = " + toml_amount(amount) + "\n";
    } else {
      section.ignore("RESOURCE", "of resources, only GPUs are read");
    }
  }
  if (amounts.empty()) return skip("NAME", "it has neither slots, jobs nor GPUs");
  return limit_head(name) + scope + amounts;
}

std::string LsfImporter::loans(ConfigSection& pool) {
  const std::string policy = pool.take("LOAN_POLICIES").value_or("");
  if (policy.empty()) return "";
  const LsfNames queues = lsf_names(lsf_option(policy, "QUEUES").value_or("all"));
  const double minutes = parse_number(lsf_option(policy, "DURATION").value_or("0")).value_or(-1);
  if (minutes < 0) pool.reject("LOAN_POLICIES", "like DURATION[30], in minutes");
  std::string toml = minutes > 0 ? duration_line("lend_up_to", minutes * 60) : "lend_up_to = \"any\"\n";
  toml += list_line("lend_to_queues", policy_names(queues));
  if (lsf_option(policy, "RETAIN") || lsf_option(policy, "IDLE_BUFFER") ||
      policy.find('!') != std::string::npos)
    pool.ignore("LOAN_POLICIES", "imported without RETAIN, IDLE_BUFFER and !");
  return toml + fmt::format("close_on_demand = {}\n", lsf_option(policy, "CLOSE_ON_DEMAND").has_value());
}

std::string LsfImporter::guarantees(ConfigSection& pool) {
  const std::string name = pool.take("NAME").value_or("pool");
  const std::string type = lower_case(pool.take("TYPE").value_or("hosts"));
  const bool counts_gpus = type.starts_with("resource") && type.find("ngpus") != std::string::npos;
  pool.take("DESCRIPTION");
  if (type.starts_with("resource") && !counts_gpus) {
    pool.ignore("TYPE", "not GPUs, so the pool is left out");
    return "";
  }
  std::string toml;
  for (const auto& [service, amount] : lsf_pairs(pool.take("DISTRIBUTION").value_or(""))) {
    if (toml_amount(amount).empty()) pool.reject("DISTRIBUTION", "pairs such as [research, 25%]");
    const bool counts_hosts = type.starts_with("hosts") && !amount.ends_with('%');
    if (!counts_gpus && !counts_hosts && !amount.ends_with('%')) {
      pool.ignore("DISTRIBUTION", "slots and packages are not GPUs, so only shares in % are read");
      continue;
    }
    if (lower_case(pool.take("HOSTS").value_or("all")) != "all")
      pool.ignore("HOSTS", "the pool is the whole cluster, so lower any share in % to match");
    std::string owners;
    for (ConfigSection* section : all("serviceclass")) {
      if (section->take("NAME") != service) continue;
      for (const char* key : {"GOALS", "AUTO_ATTACH", "DESCRIPTION"}) section->take(key);
      const std::string control = section->take("ACCESS_CONTROL").value_or("");
      const auto listed = [&](std::string_view keyword) {
        return lsf_names(lsf_option(control, keyword).value_or(""));
      };
      const LsfNames groups =
          policy_names(listed(listed("FAIRSHARE_GROUPS").empty() ? "PROJECTS" : "FAIRSHARE_GROUPS"));
      owners = consumers(listed("USERS"), groups.empty()) +
               list_line("queues", policy_names(listed("QUEUES"))) + list_line("groups", groups);
      for (const std::string other : {"APPS", "LIC_PROJECTS"}) {
        if (lsf_option(control, other)) section->ignore("ACCESS_CONTROL", "imported without " + other);
      }
    }
    if (owners.empty()) {
      pool.ignore("DISTRIBUTION",
                  "imported, but a service class without ACCESS_CONTROL in lsb.serviceclasses is taken for "
                  "the group of its name");
      owners = list_line("groups", {service});
    }
    toml += fmt::format("\n[[guarantee]]\nname = {}\n{}{} = {}\n{}", toml_string(name + " for " + service),
                        owners, counts_hosts ? "nodes" : "devices", toml_amount(amount), loans(pool));
  }
  return toml;
}

}  // namespace keel::sim
