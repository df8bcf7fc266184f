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

#include "scheduler/listing/query.h"

namespace keel {

inline constexpr auto kJobStates = std::to_array<std::string_view>({"pending", "running", "suspended"});
inline constexpr auto kNodeStates = std::to_array<std::string_view>(
    {"idle", "mixed", "allocated", "draining", "drained", "down", "reserved", "off", "other"});

// A job's GPU indices on each node.
using GpusByNode = std::map<std::string, std::vector<int>>;

struct JobInfo {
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
  GpusByNode placement;            // if the listing of jobs has it
  // Seconds since 1970, or 0. Those in the future are the scheduler's estimates.
  double waiting_since = 0;
  double start_at = 0;
  double end_at = 0;
};

struct ResourceCount {
  int64_t total = 0;
  int64_t allocated = 0;
};

struct NodeInfo {
  std::string host;
  std::string_view state;  // of kNodeStates
  std::string reason;
  ResourceCount cpus;
  ResourceCount gpus;
};

// What takes a command of its own: under LSF the nodes' GPUs, and under Slurm the jobs'.
struct GpuDetail {
  ResourceCount of_node;
  double job_start_at = 0;
  GpusByNode of_job;
};

struct QueueInfo {
  bool is_open = false;  // takes jobs and starts them
};

struct ReservationInfo {
  bool is_active = false;
  int64_t nodes = 0;
  int64_t cpus = 0;
  double start_at = 0;
  double end_at = 0;
};

struct ShareInfo {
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
  std::shared_ptr<const Listing<JobInfo>> jobs;
  std::shared_ptr<const Listing<NodeInfo>> nodes;
  std::shared_ptr<const Listing<GpuDetail>> gpus;
  std::shared_ptr<const Listing<QueueInfo>> queues;
  std::shared_ptr<const Listing<ReservationInfo>> reservations;
  std::shared_ptr<const Listing<ShareInfo, ShareHolder>> shares;
};

struct ListingReader {
  const char* name;
  Listing<JobInfo> (*jobs)(const QueryRunner&);
  Listing<NodeInfo> (*nodes)(const QueryRunner&);
  Listing<GpuDetail> (*gpus)(const QueryRunner&, const ClusterView&);
  Listing<QueueInfo> (*queues)(const QueryRunner&);
  Listing<ReservationInfo> (*reservations)(const QueryRunner&);
  Listing<ShareInfo, ShareHolder> (*shares)(const QueryRunner&);
  bool lists_gpus_by_job;
};

extern const ListingReader kSlurmListings;
extern const ListingReader kLsfListings;

// Sorts either scheduler's words under one of a few names.
std::string_view pending_reason(std::string_view words);
// Whether the cluster keeps the job waiting, and not its owner.
bool is_kept_waiting(const JobInfo& job);
// Every GPU of the job's nodes, if it has them all.
GpusByNode whole_nodes(const JobInfo& job, const Listing<NodeInfo>& nodes);
// The name without its domain.
std::string short_host(std::string_view name);

}  // namespace keel
