// The tree of groups and users with their shares and past use, and the two vendors' orders over it.
#pragma once

#include <array>

#include "simulate/schedule/directory.h"

namespace keel::sim {

class ShareTree {
 public:
  ShareTree(const FairShare& rules, const Directory& directory);

  // The node that a job is charged to, made on first use. Each `queue` has accounts of its own.
  int32_t leaf(const Identity& identity, const std::string& queue = "");
  // A leaf that is ahead of all others and is never charged, for queues without fair share.
  static constexpr int32_t kExempt = 0;
  static constexpr size_t kLevels = 8;
  // The node at this level below the root on the way to a leaf; 0 past the leaf.
  int32_t ancestor(int32_t leaf, size_t level) const { return paths_[leaf][level]; }
  // Of the whole cluster, among the leaves so far.
  double normalized_shares(int32_t leaf) const;

  // A job that runs from `start`, or with a sign of -1 stops.
  void charge(int32_t leaf, const TraceJob& job, Time start, Time now, int sign);
  // LSF counts the slots that a pending job has reserved.
  void reserve(int32_t leaf, int32_t slots, Time now);
  // Brings all use up to date, and with it the ranks of Fair Tree.
  void refresh(Time now);

  // LSF: shares over use.
  double dynamic_priority(int32_t node) const { return priorities_[node]; }
  // LSF: above 0 if `a` goes first, judged at the highest level where they differ.
  int compare(int32_t a, int32_t b) const {
    for (size_t level = 0; level < depth_; ++level) {
      const double one = priorities_[paths_[a][level]];
      const double other = priorities_[paths_[b][level]];
      if (one != other) return one > other ? 1 : -1;
    }
    return 0;
  }
  // Slurm: the leaf's rank over the number of leaves.
  double factor(int32_t leaf) const { return nodes_[leaf].factor; }

 private:
  // Of running jobs, or of their past in unit-seconds.
  struct Use {
    double jobs = 0;
    double slots = 0;
    double devices = 0;
  };
  struct Node {
    int32_t parent = 0;
    double shares = 1;
    double shares_of_children = 0;
    std::vector<int32_t> children;
    Time updated = 0;
    Use running;
    Use decayed;
    Use since_start;  // of the jobs that still run, undecayed
    double reserved_slots = 0;
    double level_share = 0;
    double factor = 1;
  };
  // The nodes from below the root down to a leaf, then the root.
  using NodePath = std::array<int32_t, kLevels>;

  int32_t child(int32_t parent, const std::string& queue, const std::string& key,
                std::optional<double> shares);
  int32_t group_node(const std::string& name, const std::string& queue);
  void advance(int32_t number, Time now);
  void set_priority(int32_t number);
  void rank(std::vector<int32_t> siblings, bool tied_with_last);

  const FairShare& rules_;
  const Directory& directory_;
  double decay_per_second_ = 0;
  std::vector<Node> nodes_;
  std::vector<double> priorities_;
  std::vector<NodePath> paths_;
  std::map<std::tuple<int32_t, std::string, std::string>, int32_t> numbers_;
  size_t depth_ = 0;
  int32_t leaves_ = 0;
  int32_t rank_ = 0;
  int32_t unranked_ = 0;
  Time last_step_ = 0;  // most nodes decay by the same step, whose factor is kept
  double last_decay_ = 1;
};

}  // namespace keel::sim
