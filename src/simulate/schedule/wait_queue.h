// The waiting jobs. Their owners meet in a knockout tournament, and each lane has a tree of its jobs'
// durations, so a search costs about the logarithm of the owners and of the backlog.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <span>

#include "simulate/schedule/roster.h"

namespace keel::sim {

class WaitQueue {
 public:
  WaitQueue(const Workload& workload, const Policy& policy, const Roster& roster, const ShareTree& shares);

  bool empty() const { return waiting_lines_ == 0; }
  // Whether the order can change with time alone.
  bool is_dynamic() const { return ranks_change_ || compares_shares_; }
  void add(int32_t job, Time duration);
  void remove(int32_t job);
  // Ages and fair-share factors are as of `now` until the next call.
  void refresh(Time now);

  // After the share tree has changed on the way to this owner's leaf.
  void reconsider(int32_t owner) {
    if (compares_shares_) make_stale(owner);
  }

  // The first job whose duration is at most longest(its lane); -1 if there is none.
  template <class Longest>
  int32_t first(Longest&& longest) {
    return search(kAbsent - 1, false, false, longest);
  }

  // The same for a search that few jobs pass. A job must have at most `devices`, and its lane must pass.
  // of_kind(lane) must depend on the lane's kind alone. With `shortest`, gives the shortest such job.
  template <class Longest, class Passes>
  int32_t first_of_few(int32_t devices, bool shortest, Longest&& of_kind, Passes&& passes) {
    fitting_.clear();
    int32_t largest = kinds_.empty() ? std::min(devices, kAbsent - 1) : 0;
    for (const int32_t number : waiting_kinds_) {
      const Kind& kind = kinds_[number];
      if (kind.devices > devices) break;
      const Time allowed = std::min<Time>(of_kind(roster_.lanes[kind.lane]), kAbsent - 1);
      if (allowed < kind.leasts[root_]) continue;
      fitting_.push_back({kind.leasts.data(), allowed});
      largest = kind.devices;
    }
    if (largest == 0) return -1;
    return search(largest, shortest, !kinds_.empty(), [&](const Lane& lane) {
      const Time allowed = of_kind(lane);
      return allowed > 0 && passes(lane) ? allowed : 0;
    });
  }

  // The first `count` jobs in order, of the lanes that pass.
  std::vector<int32_t> leading(size_t count, const std::function<bool(const Lane&)>& passes);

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
    Time head_ages = 0;  // when its rank can next change
    int32_t head_duration = kAbsent;
    int32_t least = kAbsent;
    int32_t devices = 0;
    int32_t leaves = 0;
    size_t tree = 0;  // in trees_: the durations by position, under a binary tree of their minima
  };
  // Of the tournament. The first ones are the owners, and have no sides.
  struct Match {
    Rank best;
    int32_t smallest = kAbsent;  // of the waiting jobs' devices
    int32_t parent = -1;
    int32_t winner = -1;
    int32_t loser = -1;
    bool is_stale = false;  // so are all above it
  };
  struct Kind {
    int32_t lane = 0;  // any of it
    int32_t devices = 0;
    std::vector<int32_t> leasts;  // for each match, the shortest of this kind that waits below it
  };
  struct Fitting {
    const int32_t* leasts;
    Time allowed;
  };

  bool is_ahead(const Rank& a, const Rank& b) const {
    if (a.tier != b.tier) return a.tier > b.tier;
    if (compares_shares_ && a.leaf != b.leaf) {
      if (const int order = shares_.compare(a.leaf, b.leaf); order != 0) return order > 0;
    }
    return a.score != b.score ? a.score > b.score : a.job < b.job;
  }

  bool has_fitting(int32_t match, Time duration) const {
    return std::ranges::any_of(fitting_, [&](const Fitting& kind) {
      return kind.leasts[match] <= std::min(kind.allowed, duration);
    });
  }

  template <class Longest>
  int32_t search(int32_t devices, bool shortest, bool by_kind, Longest&& longest) {
    if (matches_[root_].is_stale) replay(root_, false);
    Rank best;
    int32_t least = kAbsent - 1;
    for (open_.assign(1, root_); !open_.empty();) {
      const int32_t number = open_.back();
      const Match& match = matches_[number];
      open_.pop_back();
      if (match.smallest > devices || (by_kind && !has_fitting(number, least)) ||
          (!shortest && !is_ahead(match.best, best)))
        continue;
      if (match.winner >= 0) {
        open_.push_back(match.loser);
        open_.push_back(match.winner);
        continue;
      }
      for (const int32_t lane : waiting_lanes_[number]) {
        const Line& line = lines_[lane];
        if (line.devices > devices) break;
        if (shortest ? line.least > least : !is_ahead(line.head, best)) continue;
        const Time allowed = longest(roster_.lanes[lane]);
        if (allowed < line.least) continue;
        const Time bound = shortest ? line.least : allowed;
        const Rank rank = line.head_duration <= bound ? line.head : rank_of(lane, first_within(lane, bound));
        if ((shortest && line.least < least) || is_ahead(rank, best)) best = rank;
        if (shortest) least = line.least;
      }
      if (best.job == matches_[root_].best.job && !shortest) break;
    }
    return best.job;
  }

  int32_t first_within(int32_t lane, Time duration) const;
  // The lane's waiting job after this one, or -1.
  int32_t next_in_lane(int32_t job) const;
  Rank rank_of(int32_t lane, int32_t job) const;
  void set(int32_t job, int32_t duration);
  void set_head(int32_t lane, int32_t job);
  void update_kind(const Lane& lane);
  int32_t draw(std::span<int32_t> owners, size_t level);
  void make_stale(int32_t match);
  void replay(int32_t number, bool all);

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
  std::vector<int32_t> waiting_kinds_;               // the smallest first
  std::vector<Match> matches_;
  int32_t root_ = 0;
  int32_t waiting_lines_ = 0;

  std::vector<Fitting> fitting_;
  std::vector<int32_t> open_;
};

}  // namespace keel::sim
