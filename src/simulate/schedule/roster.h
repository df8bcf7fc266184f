// Sorts the jobs, before the replay, by all that the policy can tell apart.
//
// Jobs with one *owner* have the same queue, shares, limits and access. Those in one *lane* also have the
// same shape, so that they differ only in age and duration, and a lane's order never changes.
#pragma once

#include <deque>

#include "simulate/schedule/share_tree.h"
#include "simulate/schedule/zones.h"

namespace keel::sim {

// The duration of a job that has no limit.
inline constexpr Time kNoLimit = 1'000'000'000;

// The use of one limit by one user, group or queue.
struct Counter {
  std::string name;
  int64_t devices = 0;  // each is the room that is left
  int64_t slots = 0;
  int64_t jobs = 0;
};

struct Owner {
  int32_t queue = 0;
  int32_t leaf = ShareTree::kExempt;
  double fixed_score = 0;  // the factors of its queue and QOS, weighted
  const Access* access = nullptr;
  std::vector<int32_t> counters;

  auto operator<=>(const Owner&) const = default;
};

// A job stands still for `save` after each `interval` of work, but not after its last.
struct Checkpoints {
  Time interval = kNever;
  Time save = 0;

  Time seconds_for(Time work) const { return work <= interval ? work : work + (work - 1) / interval * save; }
  Time completed_in(Time seconds) const { return seconds / (interval + save); }
};

struct Lane {
  int32_t owner = 0;
  Shape shape;
  int32_t slots = 0;  // 0 unless a limit counts them
  int32_t kind = 0;   // lanes of one kind have the same shape, access and queue, and so fit alike
  Checkpoints checkpoints;
  double size_score = 0;
  bool fits_without_loans = false;
  std::vector<int32_t> jobs;  // in order of submission
};

class Roster {
 public:
  struct Entry {
    int32_t lane = -1;  // -1: rejected
    int32_t position = 0;
    int32_t run = 0;    // its work, cut at the limit
    int32_t limit = 0;  // as the scheduler takes it
  };

  // Gives the fate of the jobs that it rejects, and its remarks, to `outcome`.
  Roster(const Workload& workload, const Site& site, const Policy& policy, const Zones& zones,
         const Directory& directory, ShareTree& shares, Outcome& outcome);

  const Lane& lane_of(int32_t job) const { return lanes[entries[job].lane]; }
  const Owner& owner_of(int32_t job) const { return owners[lane_of(job).owner]; }
  const QueueRule& queue_of(int32_t job) const { return queues[owner_of(job).queue]; }

  // The limit that has no room for a job of the lane, if any.
  const Counter* full_counter(const Lane& lane) const {
    for (const int32_t number : owners[lane.owner].counters) {
      const Counter& room = counters[number];
      if (room.devices < lane.shape.devices || room.slots < lane.slots || room.jobs < 1) return &room;
    }
    return nullptr;
  }
  // A sign of -1 gives it back.
  void count_against_limits(const Lane& lane, int sign);

  std::vector<Entry> entries;  // one a job
  std::vector<Lane> lanes;
  std::vector<Owner> owners;
  std::vector<QueueRule> queues;
  std::vector<Counter> counters;
  int32_t kinds = 0;

 private:
  friend class RosterBuilder;
  std::deque<Access> accesses_;
};

// The fewest nodes that hold the job, or as many as the trace says.
Shape shape_of(const Job& job, const Site& site);

}  // namespace keel::sim
