#include "cluster/simulate/schedule/wait_queue.h"

#include <algorithm>
#include <bit>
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
      positions_(roster.owners.size(), -1) {
  size_t size = 0;
  for (const Lane& lane : roster.lanes) {
    const size_t leaves = std::bit_ceil(lane.jobs.size());
    lines_.push_back({.devices = lane.shape.devices, .leaves = static_cast<int32_t>(leaves), .tree = size});
    size += 2 * leaves;
  }
  trees_.assign(size, kAbsent);
  if (std::ssize(roster.lanes) < 4 * roster.kinds) return;
  kinds_.resize(roster.kinds);
  for (int32_t lane = 0; lane < std::ssize(roster.lanes); ++lane)
    kinds_[roster.lanes[lane].kind] = {lane, lines_[lane].devices};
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

std::vector<int32_t> WaitQueue::leading(size_t count, const std::function<bool(const Lane&)>& passes) const {
  // An owner stands for its lanes until its turn comes.
  struct Entry {
    Rank rank;
    int32_t owner = -1;
  };
  std::vector<Entry> heap;
  for (const Active& active : active_) heap.push_back({active.best, active.owner});
  const auto is_behind = [&](const Entry& a, const Entry& b) { return is_ahead(b.rank, a.rank); };
  const auto push = [&](const Rank& rank) {
    heap.push_back({rank});
    std::ranges::push_heap(heap, is_behind);
  };
  std::ranges::make_heap(heap, is_behind);
  std::vector<int32_t> jobs;
  while (jobs.size() < count && !heap.empty()) {
    std::ranges::pop_heap(heap, is_behind);
    const Entry top = heap.back();
    heap.pop_back();
    if (top.owner >= 0) {
      for (const int32_t lane : waiting_lanes_[top.owner]) {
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
  if (!kinds_.empty() && line.least != tree[1]) update_kind(roster_.lanes[lane].kind, line.least, tree[1]);
  const bool was_empty = std::exchange(line.least, tree[1]) == kAbsent;
  if (!was_empty && job > line.head.job) return;

  const int32_t owner = roster_.lanes[lane].owner;
  std::vector<int32_t>& lanes = waiting_lanes_[owner];
  if (was_empty) {
    lanes.insert(std::ranges::upper_bound(lanes, line.devices, {},
                                          [&](int32_t other) { return lines_[other].devices; }),
                 lane);
  }
  if (line.least == kAbsent) {
    std::erase(lanes, lane);
  } else {
    line.head = rank_of(lane, duration == kAbsent ? first_within(lane, kNever) : job);
    line.head_duration = tree[line.leaves + roster_.entries[line.head.job].position];
  }
  update_owner(owner);
}

void WaitQueue::update_kind(int32_t kind, int32_t old_least, int32_t least) {
  std::map<int32_t, int32_t>& leasts = kinds_[kind].leasts;
  if (leasts.empty()) waiting_kinds_.push_back(kind);
  if (least != kAbsent) ++leasts[least];
  if (old_least != kAbsent && --leasts[old_least] == 0) leasts.erase(old_least);
  if (leasts.empty()) std::erase(waiting_kinds_, kind);
}

void WaitQueue::update_owner(int32_t owner) {
  const std::vector<int32_t>& lanes = waiting_lanes_[owner];
  int32_t& position = positions_[owner];
  if (lanes.empty()) {
    active_[position] = active_.back();
    positions_[active_.back().owner] = position;
    active_.pop_back();
    position = -1;
    return;
  }
  if (position < 0) {
    position = static_cast<int32_t>(active_.size());
    active_.emplace_back();
  }
  Active& active = active_[position] = {lines_[lanes[0]].head, owner, lines_[lanes[0]].devices};
  for (const int32_t lane : lanes) {
    if (is_ahead(lines_[lane].head, active.best)) active.best = lines_[lane].head;
  }
}

void WaitQueue::refresh(Time now) {
  as_of_ = now;
  if (!ranks_change_) return;
  for (const Active& active : active_) {
    for (const int32_t lane : waiting_lanes_[active.owner])
      lines_[lane].head = rank_of(lane, lines_[lane].head.job);
    update_owner(active.owner);
  }
}

}  // namespace keel::sim
