#include "simulate/schedule/wait_queue.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace keel::sim {

WaitQueue::WaitQueue(const Workload& workload, const Policy& policy, const Roster& roster,
                     const ShareTree& shares)
    : workload_(workload),
      policy_(policy),
      roster_(roster),
      shares_(shares),
      compares_shares_(policy.fair_share.kind == FairShareKind::kLsf),
      ranks_change_(policy.ageing_every > 0 || policy.weights.age > 0 || policy.weights.fair_share > 0),
      waiting_lanes_(roster.owners.size()),
      matches_(std::max<size_t>(1, roster.owners.size())) {
  size_t size = 0;
  for (const Lane& lane : roster.lanes) {
    const size_t leaves = std::bit_ceil(lane.jobs.size());
    lines_.push_back({.devices = lane.shape.devices, .leaves = static_cast<int32_t>(leaves), .tree = size});
    size += 2 * leaves;
  }
  trees_.assign(size, kAbsent);
  std::vector<int32_t> owners(matches_.size());
  std::iota(owners.begin(), owners.end(), 0);
  root_ = draw(owners, compares_shares_ ? 0 : ShareTree::kLevels);

  constexpr size_t kMostLeasts = size_t{1} << 25;
  if (std::ssize(roster.lanes) < 4 * roster.kinds || roster.kinds * matches_.size() > kMostLeasts) return;
  kinds_.resize(roster.kinds, {.leasts = std::vector(matches_.size(), kAbsent)});
  for (int32_t lane = 0; lane < std::ssize(roster.lanes); ++lane) {
    kinds_[roster.lanes[lane].kind].lane = lane;
    kinds_[roster.lanes[lane].kind].devices = lines_[lane].devices;
  }
}

// Returns the final. Those below one node of the share tree play each other first, so that a change in its
// priority alters only the matches on one way up.
int32_t WaitQueue::draw(std::span<int32_t> owners, size_t level) {
  if (owners.size() == 1) return owners[0];
  size_t half = owners.size() / 2;
  if (level < ShareTree::kLevels) {
    const auto node = [&](int32_t owner) { return shares_.ancestor(roster_.owners[owner].leaf, level); };
    std::ranges::stable_sort(owners, {}, node);
    const auto middle = std::ranges::equal_range(owners, node(owners[half]), {}, node);
    if (middle.size() == owners.size()) return draw(owners, level + 1);
    const size_t before = middle.begin() - owners.begin();
    half = before > owners.size() - before - middle.size() ? before : before + middle.size();
  }
  const Match match = {.winner = draw(owners.first(half), level), .loser = draw(owners.subspan(half), level)};
  matches_[match.winner].parent = matches_[match.loser].parent = static_cast<int32_t>(matches_.size());
  matches_.push_back(match);
  return matches_[match.winner].parent;
}

int32_t WaitQueue::first_within(int32_t lane, Time duration) const {
  const Line& line = lines_[lane];
  const Time bound = std::min<Time>(duration, kAbsent - 1);
  int32_t node = 1;
  while (node < line.leaves) node = 2 * node + (trees_[line.tree + 2 * node] <= bound ? 0 : 1);
  return roster_.lanes[lane].jobs[node - line.leaves];
}

int32_t WaitQueue::next_in_lane(int32_t job) const {
  const int32_t lane = roster_.entries[job].lane;
  const Line& line = lines_[lane];
  const int32_t* const tree = &trees_[line.tree];
  int32_t node = line.leaves + roster_.entries[job].position;
  while (node > 1 && (node % 2 == 1 || tree[node + 1] == kAbsent)) node /= 2;
  if (node == 1) return -1;
  for (++node; node < line.leaves;) node = 2 * node + (tree[2 * node] == kAbsent ? 1 : 0);
  return roster_.lanes[lane].jobs[node - line.leaves];
}

std::vector<int32_t> WaitQueue::leading(size_t count, const std::function<bool(const Lane&)>& passes) {
  if (matches_[root_].is_stale) replay(root_, false);
  // A match stands for the lanes below it until its turn comes.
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
      for (const int32_t lane : waiting_lanes_[match]) {
        if (passes(roster_.lanes[lane])) push(lines_[lane].head);
      }
      continue;
    }
    jobs.push_back(top.rank.job);
    if (const int32_t next = next_in_lane(top.rank.job); next >= 0)
      push(rank_of(roster_.entries[next].lane, next));
  }
  return jobs;
}

WaitQueue::Rank WaitQueue::rank_of(int32_t lane, int32_t job) const {
  const Owner& owner = roster_.owners[roster_.lanes[lane].owner];
  Rank rank = {.tier = roster_.queues[owner.queue].priority, .leaf = owner.leaf, .job = job};
  double score = owner.fixed_score + roster_.lanes[lane].size_score;
  if (ranks_change_) {
    const Multifactor& weights = policy_.weights;
    const Time age = std::max<Time>(0, as_of_ - workload_.jobs[job].submit);
    if (policy_.ageing_every > 0)
      rank.tier += std::min(policy_.ageing_most, age / policy_.ageing_every * policy_.ageing_step);
    score += weights.age * std::min(1.0, static_cast<double>(age) / static_cast<double>(weights.max_age)) +
             weights.fair_share * shares_.factor(owner.leaf);
  }
  rank.score = static_cast<int64_t>(score);  // Slurm's priorities are whole numbers
  return rank;
}

void WaitQueue::add(int32_t job, Time duration) { set(job, static_cast<int32_t>(duration)); }

void WaitQueue::remove(int32_t job) { set(job, kAbsent); }

void WaitQueue::set(int32_t job, int32_t duration) {
  const int32_t lane = roster_.entries[job].lane;
  Line& line = lines_[lane];
  int32_t* const tree = &trees_[line.tree];
  int32_t node = line.leaves + roster_.entries[job].position;
  for (int32_t least = duration; node > 0 && tree[node] != least; node /= 2) {
    tree[node] = least;
    least = std::min(least, tree[node ^ 1]);
  }
  const int32_t old_least = std::exchange(line.least, tree[1]);
  const int32_t owner = roster_.lanes[lane].owner;
  std::vector<int32_t>& lanes = waiting_lanes_[owner];
  if (old_least == kAbsent) {
    ++waiting_lines_;
    lanes.insert(std::ranges::upper_bound(lanes, line.devices, {},
                                          [&](int32_t other) { return lines_[other].devices; }),
                 lane);
  } else if (line.least == kAbsent) {
    --waiting_lines_;
    std::erase(lanes, lane);
  }
  if (!kinds_.empty() && line.least != old_least) update_kind(roster_.lanes[lane]);
  if (old_least != kAbsent && job > line.head.job) return;
  make_stale(owner);
  if (line.least == kAbsent) return;
  set_head(lane, duration == kAbsent ? first_within(lane, kNever) : job);
  line.head_duration = tree[line.leaves + roster_.entries[line.head.job].position];
}

void WaitQueue::set_head(int32_t lane, int32_t job) {
  Line& line = lines_[lane];
  line.head = rank_of(lane, job);
  line.head_ages = policy_.weights.age > 0 || policy_.weights.fair_share > 0 ? 0 : kNever;
  if (policy_.ageing_every == 0) return;
  const Time submit = workload_.jobs[job].submit;
  const int64_t steps = std::max<Time>(0, as_of_ - submit) / policy_.ageing_every;
  if (steps * policy_.ageing_step < policy_.ageing_most)
    line.head_ages = std::min(line.head_ages, submit + (steps + 1) * policy_.ageing_every);
}

void WaitQueue::update_kind(const Lane& lane) {
  Kind& kind = kinds_[lane.kind];
  const bool was_empty = kind.leasts[root_] == kAbsent;
  int32_t least = kAbsent;
  for (const int32_t other : waiting_lanes_[lane.owner]) {
    if (lines_[other].devices == kind.devices && roster_.lanes[other].kind == lane.kind)
      least = std::min(least, lines_[other].least);
  }
  for (int32_t match = lane.owner; std::exchange(kind.leasts[match], least) != least && match != root_;) {
    match = matches_[match].parent;
    least = std::min(kind.leasts[matches_[match].winner], kind.leasts[matches_[match].loser]);
  }
  if (kind.leasts[root_] == kAbsent) {
    std::erase(waiting_kinds_, lane.kind);
  } else if (was_empty) {
    waiting_kinds_.insert(std::ranges::upper_bound(waiting_kinds_, kind.devices, {},
                                                   [&](int32_t other) { return kinds_[other].devices; }),
                          lane.kind);
  }
}

void WaitQueue::make_stale(int32_t match) {
  while (match >= 0 && !std::exchange(matches_[match].is_stale, true)) match = matches_[match].parent;
}

// The stale matches from this one down, or with `all` every one that has a job, by new ranks.
void WaitQueue::replay(int32_t number, bool all) {
  Match& match = matches_[number];
  match.is_stale = false;
  if (match.winner >= 0) {
    for (const int32_t side : {match.winner, match.loser}) {
      if (matches_[side].is_stale || (all && matches_[side].smallest != kAbsent)) replay(side, all);
    }
    if (is_ahead(matches_[match.loser].best, matches_[match.winner].best))
      std::swap(match.winner, match.loser);
    match.best = matches_[match.winner].best;
    match.smallest = std::min(matches_[match.winner].smallest, matches_[match.loser].smallest);
    return;
  }
  match.best = {};
  match.smallest = waiting_lanes_[number].empty() ? kAbsent : lines_[waiting_lanes_[number][0]].devices;
  for (const int32_t lane : waiting_lanes_[number]) {
    const Rank& head = lines_[lane].head;
    if (all && as_of_ >= lines_[lane].head_ages) set_head(lane, head.job);
    if (is_ahead(head, match.best)) match.best = head;
  }
}

void WaitQueue::refresh(Time now) {
  as_of_ = now;
  replay(root_, true);
}

}  // namespace keel::sim
