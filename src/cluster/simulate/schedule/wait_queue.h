// The waiting jobs. A search costs time by the owners and lanes that have any, and by the logarithm of their
// number, so a backlog of a million jobs is little slower than one of a thousand.
#pragma once

#include <functional>
#include <limits>

#include "cluster/simulate/schedule/roster.h"

namespace keel::sim {

class WaitQueue {
 public:
  WaitQueue(const Workload& workload, const Policy& policy, const Roster& roster, const ShareTree& shares);

  bool empty() const { return active_.empty(); }
  // Whether the order can change with time alone.
  bool is_dynamic() const { return ranks_change_ || compares_shares_; }
  void add(int32_t job, Time duration);
  void remove(int32_t job);
  // Ages and fair-share factors are as of `now` until the next call.
  void refresh(Time now);

  // The first job with at most `devices` whose duration is at most longest(its lane); -1 if there is none.
  // With `shortest`, the shortest such job instead.
  template <class Longest>
  int32_t first(int32_t devices, bool shortest, Longest&& longest) const {
    Rank best;
    int32_t least = kAbsent;
    for (const Active& owner : active_) {
      if (owner.smallest > devices || (!shortest && !is_ahead(owner.best, best))) continue;
      for (const int32_t number : waiting_lanes_[owner.owner]) {
        const Line& line = lines_[number];
        if (line.devices > devices) break;
        if (shortest ? line.least > least : !is_ahead(line.head, best)) continue;
        const Time allowed = longest(roster_.lanes[number]);
        if (allowed < line.least) continue;
        const Time bound = shortest ? line.least : allowed;
        const Rank rank =
            line.head_duration <= bound ? line.head : rank_of(number, first_within(number, bound));
        if ((shortest && line.least < least) || is_ahead(rank, best)) best = rank;
        if (shortest) least = line.least;
      }
    }
    return best.job;
  }

  // A bound for first(), which spares it most fruitless searches: no job with more than so many devices, of
  // at most `devices`, is within longest(). That must depend on the lane's kind alone.
  template <class Longest>
  int32_t largest(int32_t devices, Longest&& longest) const {
    if (kinds_.empty()) return devices;
    int32_t largest = 0;
    for (const int32_t number : waiting_kinds_) {
      const Kind& kind = kinds_[number];
      if (kind.devices > largest && kind.devices <= devices &&
          longest(roster_.lanes[kind.lane]) >= kind.leasts.begin()->first)
        largest = kind.devices;
    }
    return largest;
  }

  // The first `count` jobs in order, of the lanes that pass.
  std::vector<int32_t> leading(size_t count, const std::function<bool(const Lane&)>& passes) const;

 private:
  static constexpr int32_t kAbsent = std::numeric_limits<int32_t>::max();

  struct Rank {
    int64_t tier = std::numeric_limits<int64_t>::min();
    int64_t score = 0;
    int32_t leaf = 0;
    int32_t job = -1;
  };
  // A lane's waiting jobs.
  struct Line {
    Rank head;
    int32_t head_duration = kAbsent;
    int32_t least = kAbsent;
    int32_t devices = 0;
    int32_t leaves = 0;
    size_t tree = 0;  // in trees_: the durations by position, under a binary tree of their minima
  };
  struct Kind {
    int32_t lane = 0;  // any of it
    int32_t devices = 0;
    std::map<int32_t, int32_t> leasts;  // how many of its lanes have each as their shortest duration
  };
  struct Active {
    Rank best;
    int32_t owner = 0;
    int32_t smallest = 0;
  };

  bool is_ahead(const Rank& a, const Rank& b) const {
    if (a.tier != b.tier) return a.tier > b.tier;
    if (compares_shares_ && a.leaf != b.leaf) {
      if (const int order = shares_.compare(a.leaf, b.leaf); order != 0) return order > 0;
    }
    return a.score != b.score ? a.score > b.score : a.job < b.job;
  }

  int32_t first_within(int32_t lane, Time duration) const;
  // The lane's waiting job after this one, or -1.
  int32_t next_in_lane(int32_t job) const;
  Rank rank_of(int32_t lane, int32_t job) const;
  void set(int32_t job, int32_t duration);
  void update_kind(int32_t kind, int32_t old_least, int32_t least);
  void update_owner(int32_t owner);

  const Workload& workload_;
  const Policy& policy_;
  const Roster& roster_;
  const ShareTree& shares_;
  bool compares_shares_;
  bool ranks_change_;
  Time as_of_ = 0;
  std::vector<Line> lines_;
  std::vector<int32_t> trees_;
  std::vector<std::vector<int32_t>> waiting_lanes_;  // of each owner, the smallest first
  std::vector<Kind> kinds_;                          // kept only where there are many lanes to a kind
  std::vector<int32_t> waiting_kinds_;
  std::vector<Active> active_;
  std::vector<int32_t> positions_;  // of each owner in active_, or -1
};

}  // namespace keel::sim
