// Which groups a job counts in, from the trace's word and the policy's lists.
#pragma once

#include "simulate/policy/policy.h"

namespace keel::sim {

struct Identity {
  std::string user;
  std::string group;                // the one that is charged; empty if the user stands alone
  std::vector<std::string> groups;  // all that it counts in, with their ancestors
};

class Directory {
 public:
  explicit Directory(const Policy& policy);

  Identity identify(const std::string& user, const std::string& trace_group) const;
  // Null for a group that the policy does not list.
  const GroupRule* group(const std::string& name) const;
  std::optional<double> user_shares(const std::string& user, const std::string& group) const;

  // The group itself, or under "listed-group" the nearest from it upwards that has shares.
  std::string account_of(const std::string& name) const;

 private:
  const std::string& by_;
  std::map<std::string, const GroupRule*> groups_;
  std::map<std::string, std::vector<std::string>> groups_of_user_;
  std::map<std::pair<std::string, std::string>, double> shares_;
};

// Whether a selector's list lets the name through.
bool admits(const std::vector<std::string>& list, const std::string& name);
bool selects(const Selector& selector, const Identity& identity, const std::string& queue,
             const std::string& qos);
// A remark for each list of the policy that names what no job has, which is usually a slip.
std::vector<std::string> unmatched_names(const Policy& policy, const Workload& workload);

}  // namespace keel::sim
