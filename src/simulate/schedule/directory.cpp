#include "simulate/schedule/directory.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"

namespace keel::sim {
namespace {

bool holds(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool names_any(const std::vector<std::string>& list) {
  return !std::ranges::all_of(list, [](const std::string& name) { return name.starts_with('~'); });
}

void report(std::string_view kind, const std::set<std::string>& names, const Names& known,
            std::vector<std::string>& remarks) {
  constexpr int kMostShown = 8;
  std::string shown;
  int count = 0;
  for (const std::string& name : names) {
    if (!known.contains(name) && ++count <= kMostShown) shown += (count > 1 ? ", " : "") + quote(name);
  }
  if (count > kMostShown) shown += fmt::format(" and {} more", count - kMostShown);
  if (count > 0) remarks.push_back(fmt::format("no job has the {} {}", kind, shown));
}

}  // namespace

Directory::Directory(const Policy& policy) : by_(policy.fair_share.by) {
  for (const GroupRule& group : policy.groups) {
    groups_[group.name] = &group;
    for (const std::string& user : group.users) groups_of_user_[user].push_back(group.name);
  }
  for (const UserRule& user : policy.users) shares_[{user.name, user.group}] = user.shares;
}

const GroupRule* Directory::group(const std::string& name) const {
  const auto found = groups_.find(name);
  return found == groups_.end() ? nullptr : found->second;
}

std::optional<double> Directory::user_shares(const std::string& user, const std::string& group) const {
  auto found = shares_.find({user, group});
  if (found == shares_.end()) found = shares_.find({user, ""});
  return found == shares_.end() ? std::nullopt : std::optional(found->second);
}

std::string Directory::account_of(const std::string& name) const {
  if (by_ != "listed-group") return by_ == "user" ? "" : name;
  const GroupRule* rule = group(name);
  return rule == nullptr ? "" : rule->shares ? name : account_of(rule->parent);
}

Identity Directory::identify(const std::string& user, const std::string& trace_group) const {
  Identity identity = {user, account_of(trace_group)};
  if (const auto listed = groups_of_user_.find(user); listed != groups_of_user_.end()) {
    identity.groups = listed->second;
    if (group(trace_group) == nullptr) identity.group.clear();
    for (size_t i = 0; i < identity.groups.size() && identity.group.empty(); ++i)
      identity.group = account_of(identity.groups[i]);
  }
  if (!trace_group.empty() && !holds(identity.groups, trace_group)) identity.groups.push_back(trace_group);
  for (size_t i = 0; i < identity.groups.size(); ++i) {
    const GroupRule* rule = group(identity.groups[i]);
    if (rule != nullptr && !rule->parent.empty() && !holds(identity.groups, rule->parent))
      identity.groups.push_back(rule->parent);
  }
  return identity;
}

bool admits(const std::vector<std::string>& list, const std::string& name) {
  return !holds(list, '~' + name) && (!names_any(list) || holds(list, name));
}

bool selects(const Selector& selector, const Identity& identity, const std::string& queue,
             const std::string& qos) {
  const auto is_in_group = [&](const std::string& mark) {
    return std::ranges::any_of(
        identity.groups, [&](const std::string& group) { return holds(selector.groups, mark + group); });
  };
  return admits(selector.users, identity.user) && admits(selector.queues, queue) &&
         admits(selector.qos, qos) && !is_in_group("~") && (!names_any(selector.groups) || is_in_group(""));
}

std::vector<std::string> unmatched_names(const Policy& policy, const Workload& workload) {
  std::set<std::string> users, groups, queues, qos;
  const auto add = [&](const Selector& selector) {
    for (const auto& [all, list] : {std::pair(&users, &selector.users),
                                    {&groups, &selector.groups},
                                    {&queues, &selector.queues},
                                    {&qos, &selector.qos}}) {
      for (const std::string& name : *list) all->insert(name.substr(name.starts_with('~') ? 1 : 0));
    }
  };
  for (const LimitRule& rule : policy.limits) add(rule.jobs_of);
  for (const ReservationRule& rule : policy.reservations) add(rule.owners);
  for (const GuaranteeRule& rule : policy.guarantees) {
    add(rule.owners);
    add({.queues = rule.lend_to_queues});
  }
  for (const UserRule& rule : policy.users) users.insert(rule.name);
  for (const QosRule& rule : policy.qos) qos.insert(rule.name);
  for (const GroupRule& rule : policy.groups) groups.insert(rule.name);
  // Those under `preempts` are among them.
  for (const QueueRule& rule : policy.queues) {
    queues.insert(rule.name);
    if (rule.from_devices > 0) queues.erase(rule.name);
  }
  for (const GroupRule& rule : policy.groups) {
    groups.erase(rule.parent);
    if (std::ranges::any_of(rule.users,
                            [&](const std::string& user) { return workload.users.contains(user); }))
      groups.erase(rule.name);
  }
  std::vector<std::string> remarks;
  if (std::ranges::any_of(policy.queues, &QueueRule::preemptive) &&
      std::ranges::none_of(policy.queues, &QueueRule::preemptible)) {
    remarks.emplace_back("no queue is preemptible, so nothing is preempted");
  }
  report("user", users, workload.users, remarks);
  report("group", groups, workload.groups, remarks);
  report("queue", queues, workload.queues, remarks);
  report("QOS", qos, workload.qos, remarks);
  return remarks;
}

}  // namespace keel::sim
