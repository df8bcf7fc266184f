#include "simulate/schedule/wait_queue.h"

#include <bit>
#include <numeric>
#include <utility>

namespace keel::sim {

WaitQueue::WaitQueue(const Workload& workload, const Policy& policy, const JobTable& table,
                     const ShareTree& shares)
    : workload_(workload),
      policy_(policy),
      table_(table),
      shares_(shares),
      compares_shares_(policy.fair_share.kind == FairShareKind::kLsf),
      ranks_change_(policy.ageing_every > 0 || policy.weights.age > 0 || policy.weights.fair_share > 0),
      waiting_buckets_(table.associations.size()),
      matches_(std::max<size_t>(1, table.associations.size())) {
  size_t size = 0;
  for (const Bucket& bucket : table.buckets) {
    const size_t leaves = std::bit_ceil(bucket.jobs.size());
    queues_.push_back(
        {.devices = bucket.shape.devices, .leaves = static_cast<int32_t>(leaves), .tree = size});
    size += 2 * leaves;
  }
  trees_.assign(size, kAbsent);
  std::vector<int32_t> associations(matches_.size());
  std::iota(associations.begin(), associations.end(), 0);
  root_ = build_tournament(associations, compares_shares_ ? 0 : ShareTree::kLevels);

  constexpr size_t kMostLeasts = size_t{1} << 25;
  if (std::ssize(table.buckets) < 4 * table.kinds || table.kinds * matches_.size() > kMostLeasts) return;
  kinds_.resize(table.kinds, {.leasts = std::vector(matches_.size(), kAbsent)});
  for (int32_t bucket = 0; bucket < std::ssize(table.buckets); ++bucket) {
    kinds_[table.buckets[bucket].kind].bucket = bucket;
    kinds_[table.buckets[bucket].kind].devices = queues_[bucket].devices;
  }
}

// Returns the root. Those below one node of the share tree play each other first, so that a change in its
// priority alters only the matches on one way up.
int32_t WaitQueue::build_tournament(std::span<int32_t> associations, size_t level) {
  if (associations.size() == 1) return associations[0];
  size_t half = associations.size() / 2;
  if (level < ShareTree::kLevels) {
    const auto node = [&](int32_t association) {
      return shares_.ancestor(table_.associations[association].leaf, level);
    };
    std::ranges::stable_sort(associations, {}, node);
    const auto middle = std::ranges::equal_range(associations, node(associations[half]), {}, node);
    if (middle.size() == associations.size()) return build_tournament(associations, level + 1);
    const size_t before = middle.begin() - associations.begin();
    half = before > associations.size() - before - middle.size() ? before : before + middle.size();
  }
  const Match match = {.winner = build_tournament(associations.first(half), level),
                       .loser = build_tournament(associations.subspan(half), level)};
  matches_[match.winner].parent = matches_[match.loser].parent = static_cast<int32_t>(matches_.size());
  matches_.push_back(match);
  return matches_[match.winner].parent;
}

int32_t WaitQueue::first_within(int32_t bucket, Time duration) const {
  const BucketQueue& queue = queues_[bucket];
  const Time bound = std::min<Time>(duration, kAbsent - 1);
  int32_t node = 1;
  while (node < queue.leaves) node = 2 * node + (trees_[queue.tree + 2 * node] <= bound ? 0 : 1);
  return table_.buckets[bucket].jobs[node - queue.leaves];
}

int32_t WaitQueue::next_in_bucket(int32_t job) const {
  const int32_t bucket = table_.entries[job].bucket;
  const BucketQueue& queue = queues_[bucket];
  const int32_t* const tree = &trees_[queue.tree];
  int32_t node = queue.leaves + table_.entries[job].position;
  while (node > 1 && (node % 2 == 1 || tree[node + 1] == kAbsent)) node /= 2;
  if (node == 1) return -1;
  for (++node; node < queue.leaves;) node = 2 * node + (tree[2 * node] == kAbsent ? 1 : 0);
  return table_.buckets[bucket].jobs[node - queue.leaves];
}

std::vector<int32_t> WaitQueue::leading(size_t count) {
  if (matches_[root_].is_stale) update_matches(root_, false);
  // A match stands for the buckets below it until its turn comes.
  struct Entry {
    Rank rank;
    int32_t match = -1;
  };
  std::vector<Entry> heap;
  const auto is_behind = [&](const Entry& a, const Entry& b) { return is_ahead(b.rank, a.rank); };
  const auto push = [&](const Rank& rank, int32_t match = -1) {
    if (rank.job < 0) return;
    heap.push_back({rank, match});
    std::ranges::push_heap(heap, is_behind);
  };
  push(matches_[root_].best, root_);
  std::vector<int32_t> jobs;
  while (jobs.size() < count && !heap.empty()) {
    std::ranges::pop_heap(heap, is_behind);
    const Entry top = heap.back();
    heap.pop_back();
    if (int32_t match = top.match; match >= 0) {
      for (; matches_[match].winner >= 0; match = matches_[match].winner)
        push(matches_[matches_[match].loser].best, matches_[match].loser);
      for (const int32_t bucket : waiting_buckets_[match]) {
        if (table_.is_within_limits(table_.buckets[bucket])) push(queues_[bucket].head);
      }
      continue;
    }
    jobs.push_back(top.rank.job);
    if (const int32_t next = next_in_bucket(top.rank.job); next >= 0)
      push(rank_of(table_.entries[next].bucket, next));
  }
  return jobs;
}

WaitQueue::Rank WaitQueue::rank_of(int32_t bucket, int32_t job) const {
  const Association& association = table_.associations[table_.buckets[bucket].association];
  Rank rank = {.tier = table_.queues[association.queue].priority, .leaf = association.leaf, .job = job};
  double score = association.fixed_score + table_.buckets[bucket].size_score;
  if (ranks_change_) {
    const Multifactor& weights = policy_.weights;
    const Time age = std::max<Time>(0, as_of_ - workload_.jobs[job].submit);
    if (policy_.ageing_every > 0)
      rank.tier += std::min(policy_.ageing_most, age / policy_.ageing_every * policy_.ageing_step);
    score += weights.age * std::min(1.0, static_cast<double>(age) / static_cast<double>(weights.max_age)) +
             weights.fair_share * shares_.factor(association.leaf);
  }
  rank.score = static_cast<int64_t>(score);  // Slurm's priorities are whole numbers
  return rank;
}

void WaitQueue::set(int32_t job, int32_t duration) {
  const int32_t bucket = table_.entries[job].bucket;
  BucketQueue& queue = queues_[bucket];
  int32_t* const tree = &trees_[queue.tree];
  int32_t node = queue.leaves + table_.entries[job].position;
  for (int32_t least = duration; node > 0 && tree[node] != least; node /= 2) {
    tree[node] = least;
    least = std::min(least, tree[node ^ 1]);
  }
  const int32_t old_least = std::exchange(queue.least, tree[1]);
  const int32_t association = table_.buckets[bucket].association;
  std::vector<int32_t>& buckets = waiting_buckets_[association];
  if (old_least == kAbsent) {
    ++waiting_queues_;
    buckets.insert(std::ranges::upper_bound(buckets, queue.devices, {},
                                            [&](int32_t other) { return queues_[other].devices; }),
                   bucket);
  } else if (queue.least == kAbsent) {
    --waiting_queues_;
    std::erase(buckets, bucket);
  }
  if (!kinds_.empty() && queue.least != old_least) update_kind(table_.buckets[bucket]);
  if (old_least != kAbsent && job > queue.head.job) return;
  make_stale(association);
  if (queue.least == kAbsent) return;
  set_head(bucket, duration == kAbsent ? first_within(bucket, kNever) : job);
  queue.head_duration = tree[queue.leaves + table_.entries[queue.head.job].position];
}

void WaitQueue::set_head(int32_t bucket, int32_t job) {
  BucketQueue& queue = queues_[bucket];
  queue.head = rank_of(bucket, job);
  queue.head_ages = policy_.weights.age > 0 || policy_.weights.fair_share > 0 ? 0 : kNever;
  if (policy_.ageing_every == 0) return;
  const Time submit = workload_.jobs[job].submit;
  const int64_t steps = std::max<Time>(0, as_of_ - submit) / policy_.ageing_every;
  if (steps * policy_.ageing_step < policy_.ageing_most)
    queue.head_ages = std::min(queue.head_ages, submit + (steps + 1) * policy_.ageing_every);
}

void WaitQueue::update_kind(const Bucket& bucket) {
  Kind& kind = kinds_[bucket.kind];
  const bool was_empty = kind.leasts[root_] == kAbsent;
  int32_t least = kAbsent;
  for (const int32_t other : waiting_buckets_[bucket.association]) {
    if (queues_[other].devices == kind.devices && table_.buckets[other].kind == bucket.kind)
      least = std::min(least, queues_[other].least);
  }
  for (int32_t match = bucket.association;
       std::exchange(kind.leasts[match], least) != least && match != root_;) {
    match = matches_[match].parent;
    least = std::min(kind.leasts[matches_[match].winner], kind.leasts[matches_[match].loser]);
  }
  if (kind.leasts[root_] == kAbsent) {
    std::erase(waiting_kinds_, bucket.kind);
  } else if (was_empty) {
    waiting_kinds_.insert(std::ranges::upper_bound(waiting_kinds_, kind.devices, {},
                                                   [&](int32_t other) { return kinds_[other].devices; }),
                          bucket.kind);
  }
}

void WaitQueue::make_stale(int32_t match) {
  while (match >= 0 && !std::exchange(matches_[match].is_stale, true)) match = matches_[match].parent;
}

// The stale matches from this one down, or with `all` every one that has a job, by new ranks.
void WaitQueue::update_matches(int32_t number, bool all) {
  Match& match = matches_[number];
  match.is_stale = false;
  if (match.winner >= 0) {
    for (const int32_t side : {match.winner, match.loser}) {
      if (matches_[side].is_stale || (all && matches_[side].smallest != kAbsent)) update_matches(side, all);
    }
    if (is_ahead(matches_[match.loser].best, matches_[match.winner].best))
      std::swap(match.winner, match.loser);
    match.best = matches_[match.winner].best;
    match.smallest = std::min(matches_[match.winner].smallest, matches_[match.loser].smallest);
    return;
  }
  match.best = {};
  match.smallest = waiting_buckets_[number].empty() ? kAbsent : queues_[waiting_buckets_[number][0]].devices;
  for (const int32_t bucket : waiting_buckets_[number]) {
    const Rank& head = queues_[bucket].head;
    if (all && as_of_ >= queues_[bucket].head_ages) set_head(bucket, head.job);
    if (is_ahead(head, match.best)) match.best = head;
  }
}

void WaitQueue::refresh(Time now) {
  as_of_ = now;
  update_matches(root_, true);
}

}  // namespace keel::sim
