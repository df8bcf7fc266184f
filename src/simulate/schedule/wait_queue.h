// The waiting jobs. Their associations are the leaves of a tournament tree, and each bucket has a tree of its
// jobs' durations, so a search costs about the logarithm of the associations and of the backlog.
#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "simulate/schedule/job_table.h"

namespace keel::sim {

class WaitQueue {
 public:
  static constexpr int32_t kAnySize = std::numeric_limits<int32_t>::max();

  WaitQueue(const Workload& workload, const Policy& policy, const JobTable& table, const ShareTree& shares);

  bool empty() const { return waiting_queues_ == 0; }
  // Whether the order can change with time alone.
  bool is_dynamic() const { return ranks_change_ || compares_shares_; }
  void add(int32_t job, Time duration) { set(job, static_cast<int32_t>(duration)); }
  void remove(int32_t job) { set(job, kAbsent); }
  // Ages and fair-share factors are as of `now` until the next call.
  void refresh(Time now);

  // After the share tree has changed on the way to this association's leaf.
  void reconsider(int32_t association) {
    if (compares_shares_) make_stale(association);
  }

  // The first job whose duration is at most longest(its bucket); -1 if there is none.
  template <class Longest>
  int32_t first(Longest&& longest) {
    return search(kAbsent - 1, false, false, longest);
  }

  // The same for a search that few jobs pass. A job must have at most `devices`, and be within its limits.
  // of_kind(bucket) must depend on the bucket's kind alone. With `shortest`, gives the shortest such job.
  template <class Longest>
  int32_t first_within_limits(int32_t devices, bool shortest, Longest&& of_kind) {
    fitting_.clear();
    int32_t largest = kinds_.empty() ? std::min(devices, kAbsent - 1) : 0;
    for (const int32_t number : waiting_kinds_) {
      const Kind& kind = kinds_[number];
      if (kind.devices > devices) break;
      const Time allowed = std::min<Time>(of_kind(table_.buckets[kind.bucket]), kAbsent - 1);
      if (allowed < kind.leasts[root_]) continue;
      fitting_.push_back({kind.leasts.data(), allowed});
      largest = kind.devices;
    }
    if (largest == 0) return -1;
    return search(largest, shortest, !kinds_.empty(), [&](const Bucket& bucket) {
      const Time allowed = of_kind(bucket);
      return allowed > 0 && table_.is_within_limits(bucket) ? allowed : 0;
    });
  }

  // The first `count` jobs in order, of those within their limits.
  std::vector<int32_t> leading(size_t count);
  // The first job that can hold others up: it is within its limits, and fits without borrowing. Or -1.
  int32_t first_plannable() {
    if (empty()) return -1;
    return first([&](const Bucket& bucket) {
      return bucket.fits_without_loans && table_.is_within_limits(bucket) ? kNever : 0;
    });
  }

 private:
  static constexpr int32_t kAbsent = std::numeric_limits<int32_t>::max();

  struct Rank {
    int64_t tier = std::numeric_limits<int64_t>::min();
    int64_t score = 0;
    int32_t leaf = 0;
    int32_t job = -1;
  };
  // A bucket's waiting jobs.
  struct BucketQueue {
    Rank head;
    Time head_ages = 0;  // when its rank can next change
    int32_t head_duration = kAbsent;
    int32_t least = kAbsent;
    int32_t devices = 0;
    int32_t leaves = 0;
    size_t tree = 0;  // in trees_: the durations by position, under a binary tree of their minima
  };
  // Of the tournament. The first ones are the associations, and have no sides.
  struct Match {
    Rank best;
    int32_t smallest = kAbsent;  // of the waiting jobs' devices
    int32_t parent = -1;
    int32_t winner = -1;
    int32_t loser = -1;
    bool is_stale = false;  // so are all above it
  };
  struct Kind {
    int32_t bucket = 0;  // any of it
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
    if (matches_[root_].is_stale) update_matches(root_, false);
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
      for (const int32_t bucket : waiting_buckets_[number]) {
        const BucketQueue& queue = queues_[bucket];
        if (queue.devices > devices) break;
        if (shortest ? queue.least > least : !is_ahead(queue.head, best)) continue;
        const Time allowed = longest(table_.buckets[bucket]);
        if (allowed < queue.least) continue;
        const Time bound = shortest ? queue.least : allowed;
        const Rank rank =
            queue.head_duration <= bound ? queue.head : rank_of(bucket, first_within(bucket, bound));
        if ((shortest && queue.least < least) || is_ahead(rank, best)) best = rank;
        if (shortest) least = queue.least;
      }
      if (best.job == matches_[root_].best.job && !shortest) break;
    }
    return best.job;
  }

  int32_t first_within(int32_t bucket, Time duration) const;
  // The bucket's waiting job after this one, or -1.
  int32_t next_in_bucket(int32_t job) const;
  Rank rank_of(int32_t bucket, int32_t job) const;
  void set(int32_t job, int32_t duration);
  void set_head(int32_t bucket, int32_t job);
  void update_kind(const Bucket& bucket);
  int32_t build_tournament(std::span<int32_t> associations, size_t level);
  void make_stale(int32_t match);
  void update_matches(int32_t number, bool all);

  const Workload& workload_;
  const Policy& policy_;
  const JobTable& table_;
  const ShareTree& shares_;
  bool compares_shares_;
  bool ranks_change_;
  Time as_of_ = 0;
  std::vector<BucketQueue> queues_;
  std::vector<int32_t> trees_;
  std::vector<std::vector<int32_t>> waiting_buckets_;  // of each association, the smallest first
  std::vector<Kind> kinds_;                            // kept only where there are many buckets to a kind
  std::vector<int32_t> waiting_kinds_;                 // the smallest first
  std::vector<Match> matches_;
  int32_t root_ = 0;
  int32_t waiting_queues_ = 0;

  std::vector<Fitting> fitting_;
  std::vector<int32_t> open_;
};

}  // namespace keel::sim
