// A cluster in terms that both schedulers share. All its texts are fit to be labels, and names within a
// listing are unique.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "monitor/query.h"

namespace keel::observe {

inline constexpr auto kJobStates = std::to_array<std::string_view>({"pending", "running", "suspended"});
inline constexpr auto kNodeStates = std::to_array<std::string_view>(
    {"idle", "mixed", "allocated", "draining", "drained", "down", "reserved", "off", "other"});

// A job's GPU indices on each node.
using Placement = std::map<std::string, std::vector<int>>;

struct Job {
  std::string user;
  int64_t user_id = -1;
  std::string team;
  std::string queue;
  std::string name;
  std::string_view state;   // of kJobStates, or "ended"
  std::string_view reason;  // why it is pending, as pending_reason gives it
  std::string detail;       // the same in the scheduler's words
  int64_t count = 1;        // tasks of a pending array that share this record
  int64_t gpus = 0;
  int64_t cpus = 0;
  int64_t node_count = 0;
  std::vector<std::string> nodes;  // while it runs
  Placement placement;             // if the listing of jobs has it
  // Seconds since 1970, or 0. Those in the future are the scheduler's estimates.
  double waiting_since = 0;
  double start_at = 0;
  double end_at = 0;
};

struct Capacity {
  int64_t total = 0;
  int64_t allocated = 0;
};

struct Node {
  std::string host;
  std::string_view state;  // of kNodeStates
  std::string reason;
  Capacity cpus;
  Capacity gpus;
};

// What takes a command of its own: under LSF the nodes' GPUs, and under Slurm the jobs'.
struct GpuDetail {
  Capacity of_node;
  double job_start_at = 0;
  Placement of_job;
};

struct Queue {
  bool is_open = false;  // takes jobs and starts them
};

struct Reservation {
  bool is_active = false;
  int64_t nodes = 0;
  int64_t cpus = 0;
  double start_at = 0;
  double end_at = 0;
};

struct Share {
  std::optional<double> target;  // of the whole, 0 to 1
  std::optional<double> usage;
  std::optional<double> priority;
};
// The user, if any, the team, and the queue, if any. Teams thus come first.
using ShareHolder = std::tuple<std::string, std::string, std::string>;

template <class Item, class Key = std::string>
struct Listing {
  std::map<Key, Item> items;
  int64_t skipped = 0;  // records that could not be read
  double asked_at = 0;

  const Item* find(const Key& key) const {
    const auto found = items.find(key);
    return found == items.end() ? nullptr : &found->second;
  }
};

// The last good answers of one scheduler. None is null, and one that never came has no `asked_at`.
struct ClusterView {
  std::string scheduler;
  std::shared_ptr<const Listing<Job>> jobs;
  std::shared_ptr<const Listing<Node>> nodes;
  std::shared_ptr<const Listing<GpuDetail>> gpus;
  std::shared_ptr<const Listing<Queue>> queues;
  std::shared_ptr<const Listing<Reservation>> reservations;
  std::shared_ptr<const Listing<Share, ShareHolder>> shares;
};

struct SchedulerReader {
  const char* name;
  Listing<Job> (*jobs)(const Ask&);
  Listing<Node> (*nodes)(const Ask&);
  Listing<GpuDetail> (*gpus)(const Ask&, const ClusterView&);
  Listing<Queue> (*queues)(const Ask&);
  Listing<Reservation> (*reservations)(const Ask&);
  Listing<Share, ShareHolder> (*shares)(const Ask&);
  bool lists_gpus_by_job;
};

extern const SchedulerReader kSlurmReader;
extern const SchedulerReader kLsfReader;

// Sorts either scheduler's words under one of a few names.
std::string_view pending_reason(std::string_view words);
// Whether the cluster keeps the job waiting, and not its owner.
bool is_kept_waiting(const Job& job);
// Every GPU of the job's nodes, if it has them all.
Placement whole_nodes(const Job& job, const Listing<Node>& nodes);
// The name without its domain.
std::string short_host(std::string_view name);

// Calls `read` for each record that is not blank, and returns how many it turned down. Throws if that is all
// of them, as the output is then not what was asked for.
int64_t read_records(const Ask& ask, const Query& query, std::string_view terminator,
                     const std::function<bool(std::string_view)>& read);

}  // namespace keel::observe
