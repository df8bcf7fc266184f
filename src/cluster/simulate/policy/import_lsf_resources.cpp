#include <algorithm>
#include <utility>

#include "cluster/simulate/policy/lsf_importer.h"
#include "cluster/simulate/workload/values.h"

namespace keel::sim {
namespace {

bool is_all(const Words& names) { return std::ranges::count(names, "all") > 0; }

bool has_exception(const Words& names) {
  return std::ranges::any_of(names, [](const std::string& name) { return name.starts_with('~'); });
}

// Devices, or "25%" in quotes; empty if it is neither.
std::string toml_amount(const std::string& text) {
  const bool is_share = text.ends_with('%');
  const double number = parse_number(text.substr(0, text.size() - (is_share ? 1 : 0))).value_or(-1);
  return number < 0 ? "" : is_share ? toml_string(text) : fmt::to_string(number);
}

}  // namespace

Words LsfImporter::consumers(const Words& names) const {
  if (names.empty() || is_all(names)) return {""};
  Words users, groups;
  for (const std::string& name : names) (groups_.contains(name) ? groups : users).push_back(name);
  Words lines;
  if (!users.empty()) lines.push_back("users = " + toml_list(users) + "\n");
  if (!groups.empty()) lines.push_back("groups = " + toml_list(groups) + "\n");
  return lines;
}

std::string LsfImporter::slot_limit(ConfigSection& section, std::string_view key, const std::string& scope) {
  const std::optional<double> slots = section.take_number(key);
  if (!slots) return "";
  return fmt::format("\n[[limit]]\nname = {}\n{}slots = {}\n",
                     toml_string(fmt::format("{} at {}", key, section.place())), scope, *slots);
}

std::string LsfImporter::user_limits() {
  std::string toml;
  const std::vector<ConfigSection*> rows = all("user");
  for (ConfigSection* row : rows) {
    const std::string name = row->take("USER_NAME").value_or("default");
    const bool is_each = name == "default" || name.ends_with('@');
    const std::string scope = name == "default" ? "" : consumers(lsf_names(name))[0];
    toml += slot_limit(*row, "MAX_JOBS", scope + (is_each ? "per = \"user\"\n" : ""));
    if (name == "default" && rows.size() > 1)
      row->ignore("MAX_JOBS", "imported, but it also binds the users that have a line of their own");
  }
  return toml;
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
  Words per, users;
  bool has_projects = false;
  for (const std::string kind : {"USER", "QUEUE", "PROJECT"}) {
    const std::string key = section.take("PER_" + kind) ? "PER_" + kind : kind + "S";
    const Words names = lsf_names(section.take(key).value_or(""));
    if (has_exception(names)) return skip(key, "exceptions with ~ are not read");
    if (key.starts_with("PER_")) per.push_back(kind == "PROJECT" ? "group" : lower_case(kind));
    if (kind == "USER") users = names;
    if (kind == "USER" || names.empty() || is_all(names)) continue;
    has_projects |= kind == "PROJECT";
    scope += (kind == "QUEUE" ? "queues = " : "groups = ") + toml_list(names) + "\n";
  }
  const Words who = consumers(users);
  if (has_projects && who.back().starts_with("groups"))
    return skip("NAME", "it names both projects and user groups");
  if (who.size() > 1) section.ignore("USERS", "imported as one limit for the users and one for the groups");
  if (!per.empty()) scope += "per = " + toml_list(per) + "\n";

  std::string amounts;
  if (const auto slots = section.take_number("SLOTS")) amounts += fmt::format("slots = {}\n", *slots);
  if (const auto jobs = section.take_number("JOBS")) amounts += fmt::format("jobs = {}\n", *jobs);
  bool has_devices = false;
  for (const auto& [resource, amount] : lsf_pairs(section.take("RESOURCE").value_or(""))) {
    if (resource.starts_with("ngpus") && !toml_amount(amount).empty() && !std::exchange(has_devices, true)) {
      amounts += "devices = " + toml_amount(amount) + "\n";
    } else {
      section.ignore("RESOURCE", "of resources, only GPUs are read");
    }
  }
  if (amounts.empty()) return skip("NAME", "it has neither slots, jobs nor GPUs");
  std::string toml;
  for (size_t i = 0; i < who.size(); ++i) {
    toml += fmt::format("\n[[limit]]\nname = {}\n{}{}{}", toml_string(i == 0 ? name : name + " for groups"),
                        who[i], scope, amounts);
  }
  return toml;
}

std::string LsfImporter::loans(ConfigSection& pool) {
  const std::string policy = pool.take("LOAN_POLICIES").value_or("");
  if (policy.empty()) return "";
  const Words queues = lsf_names(lsf_option(policy, "QUEUES").value_or("all"));
  const double minutes = parse_number(lsf_option(policy, "DURATION").value_or("")).value_or(0);
  std::string toml = "lend_up_to = " + (minutes > 0 ? toml_duration(minutes * 60) : "\"any\"") + "\n";
  if (!queues.empty() && !is_all(queues)) toml += "lend_to_queues = " + toml_list(queues) + "\n";
  if (has_exception(queues) || lsf_option(policy, "RETAIN") || lsf_option(policy, "IDLE_BUFFER") ||
      policy.find('!') != std::string::npos) {
    pool.ignore("LOAN_POLICIES", "imported without RETAIN, IDLE_BUFFER, ! and ~");
  }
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
    std::string owners;
    for (ConfigSection* section : all("serviceclass")) {
      if (section->take("NAME") != service) continue;
      for (const char* key : {"GOALS", "AUTO_ATTACH", "DESCRIPTION"}) section->take(key);
      const std::string control = section->take("ACCESS_CONTROL").value_or("");
      const auto listed = [&](std::string_view keyword) {
        return lsf_names(lsf_option(control, keyword).value_or(""));
      };
      const Words who = consumers(listed("USERS"));
      const Words groups =
          listed("FAIRSHARE_GROUPS").empty() ? listed("PROJECTS") : listed("FAIRSHARE_GROUPS");
      owners = who.back();
      if (!listed("QUEUES").empty()) owners += "queues = " + toml_list(listed("QUEUES")) + "\n";
      if (!groups.empty() && !owners.starts_with("groups")) owners += "groups = " + toml_list(groups) + "\n";
      if (who.size() > 1 || lsf_option(control, "APPS"))
        section->ignore("ACCESS_CONTROL",
                        "imported without APPS, and without users that stand beside groups");
    }
    if (owners.empty()) {
      pool.ignore("DISTRIBUTION",
                  "imported, but a service class without ACCESS_CONTROL in lsb.serviceclasses is taken for "
                  "the group of its name");
      owners = "groups = " + toml_list({service}) + "\n";
    }
    toml += fmt::format("\n[[guarantee]]\nname = {}\n{}{} = {}\n{}", toml_string(name + " for " + service),
                        owners, counts_hosts ? "nodes" : "devices", toml_amount(amount), loans(pool));
  }
  return toml;
}

}  // namespace keel::sim
