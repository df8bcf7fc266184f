#include "simulate/schedule/share_tree.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace keel::sim {

ShareTree::ShareTree(const FairShare& rules, const Directory& directory)
    : rules_(rules), directory_(directory), nodes_(1), priorities_{INFINITY}, paths_(1) {
  if (rules.kind == FairShareKind::kLsf && rules.hist_hours > 0)
    decay_per_second_ = std::numbers::ln10 / (rules.hist_hours * kHour);
  if (rules.kind == FairShareKind::kSlurm && rules.half_life > 0)
    decay_per_second_ = std::numbers::ln2 / static_cast<double>(rules.half_life);
}

int32_t ShareTree::child(int32_t parent, const std::string& queue, const std::string& key,
                         std::optional<double> shares) {
  if (parent == 0 && !shares && rules_.others_shares)
    parent = child(0, queue, "others", rules_.others_shares);
  const auto [found, is_new] =
      numbers_.try_emplace({parent, queue, key}, static_cast<int32_t>(nodes_.size()));
  const int32_t number = found->second;
  if (!is_new) return number;
  nodes_.push_back({.parent = parent, .shares = shares.value_or(parent == 0 ? rules_.default_shares : 1)});
  nodes_[parent].children.push_back(number);
  nodes_[parent].shares_of_children += nodes_.back().shares;
  NodePath path = paths_[parent];
  const auto level = static_cast<size_t>(std::ranges::find(path, 0) - path.begin());
  path.at(level) = number;
  depth_ = std::max(depth_, level + 1);
  paths_.push_back(path);
  priorities_.push_back(0);
  set_priority(number);
  return number;
}

int32_t ShareTree::group_node(const std::string& name, const std::string& queue) {
  if (name.empty()) return 0;
  const GroupRule* rule = directory_.group(name);
  return child(rule == nullptr ? 0 : group_node(directory_.account_of(rule->parent), queue), queue,
               "group " + name, rule == nullptr ? std::nullopt : rule->shares);
}

int32_t ShareTree::leaf(const Identity& identity, const std::string& queue) {
  const int32_t parent = group_node(identity.group, queue);
  const std::optional<double> shares = directory_.user_shares(identity.user, identity.group);
  const bool is_pooled = rules_.by == "listed-group" && parent != 0 && !shares;
  const size_t before = numbers_.size();
  const int32_t number = child(parent, queue, is_pooled ? "others" : "user " + identity.user, shares);
  if (numbers_.size() > before) ++leaves_;
  return number;
}

double ShareTree::normalized_shares(int32_t leaf) const {
  const Node& node = nodes_[leaf];
  return leaf == 0 ? 1
                   : node.shares / nodes_[node.parent].shares_of_children * normalized_shares(node.parent);
}

void ShareTree::advance(int32_t number, Time now) {
  Node& node = nodes_[number];
  const Time step = now - std::exchange(node.updated, now);
  if (step <= 0) return;
  const auto seconds = static_cast<double>(step);
  if (std::exchange(last_step_, step) != step) last_decay_ = std::exp(-decay_per_second_ * seconds);
  // What one unit adds over the step, each moment of it decayed to the end.
  const double weight = decay_per_second_ * seconds > 1e-9 ? (1 - last_decay_) / decay_per_second_ : seconds;
  for (const auto part : {&Use::jobs, &Use::slots, &Use::devices}) {
    const double use = node.decayed.*part * last_decay_ + node.running.*part * weight;
    node.decayed.*part = use < 1e-200 ? 0 : use;  // subnormal numbers are slow
    node.since_start.*part += node.running.*part * seconds;
  }
}

void ShareTree::set_priority(int32_t number) {
  const Node& node = nodes_[number];
  const double cpu_hours = node.decayed.slots / kHour;
  const double run_hours = (rules_.hist_run_time ? node.decayed : node.since_start).jobs / kHour;
  const double gpu_hours = (rules_.gpu_hist_run_time ? node.decayed : node.since_start).devices / kHour;
  const double use = cpu_hours * rules_.cpu_time_factor + run_hours * rules_.run_time_factor +
                     (1 + node.running.slots + node.reserved_slots) * rules_.run_job_factor +
                     gpu_hours * rules_.gpu_run_time_factor;
  priorities_[number] = node.shares / std::max(use, 0.01);
}

void ShareTree::charge(int32_t leaf, const TraceJob& job, Time start, Time now, int sign) {
  const Use use = {1, static_cast<double>(job.slots), static_cast<double>(job.devices)};
  for (int32_t number = leaf; number != 0; number = nodes_[number].parent) {
    advance(number, now);
    for (const auto part : {&Use::jobs, &Use::slots, &Use::devices}) {
      nodes_[number].running.*part += sign * use.*part;
      nodes_[number].since_start.*part += sign * use.*part * static_cast<double>(now - start);
    }
    set_priority(number);
  }
}

void ShareTree::reserve(int32_t leaf, int32_t slots, Time now) {
  for (int32_t number = leaf; number != 0; number = nodes_[number].parent) {
    advance(number, now);
    nodes_[number].reserved_slots += slots;
    set_priority(number);
  }
}

void ShareTree::refresh(Time now) {
  for (int32_t number = 1; number < std::ssize(nodes_); ++number) {
    advance(number, now);
    set_priority(number);
  }
  if (rules_.kind != FairShareKind::kSlurm) return;
  for (const Node& parent : nodes_) {
    double use = 0;
    for (const int32_t number : parent.children) use += nodes_[number].decayed.devices;
    for (const int32_t number : parent.children) {
      Node& node = nodes_[number];
      const double own = node.decayed.devices;
      node.level_share = own == 0 ? INFINITY : node.shares / parent.shares_of_children / (own / use);
    }
  }
  rank_ = unranked_ = leaves_;
  rank(nodes_[0].children, false);
}

// Fair Tree: depth first, the best level share first. Users that tie get one rank, groups that tie have their
// children merged, and a user that ties with a group gets the rank of its best user.
void ShareTree::rank(std::vector<int32_t> siblings, bool tied_with_last) {
  std::ranges::sort(siblings, {}, [&](int32_t number) {
    return std::pair(-nodes_[number].level_share, !nodes_[number].children.empty());
  });
  for (size_t i = 0; i < siblings.size();) {
    Node& node = nodes_[siblings[i]];
    const bool is_tied = i == 0 ? tied_with_last : nodes_[siblings[i - 1]].level_share == node.level_share;
    if (node.children.empty()) {
      if (!is_tied) rank_ = unranked_;
      --unranked_;
      node.factor = static_cast<double>(rank_) / leaves_;
      ++i;
      continue;
    }
    std::vector<int32_t> merged;
    for (; i < siblings.size() && nodes_[siblings[i]].level_share == node.level_share; ++i) {
      merged.insert(merged.end(), nodes_[siblings[i]].children.begin(), nodes_[siblings[i]].children.end());
    }
    rank(std::move(merged), is_tied);
  }
}

}  // namespace keel::sim
