#include <algorithm>
#include <ranges>

#include "monitor/series.h"

namespace keel::monitor {
namespace {

constexpr int64_t kMostShares = 5000;
constexpr int64_t kMostReservations = 1000;

struct Use {
  std::map<std::string_view, int64_t> by_state = {{"allocated", 0}, {"idle", 0}, {"unavailable", 0}};

  void add(const ResourceCount& capacity, std::string_view state) {
    const int64_t taken = std::clamp<int64_t>(capacity.allocated, 0, capacity.total);
    const bool is_usable = state == "idle" || state == "mixed" || state == "allocated";
    by_state["allocated"] += taken;
    by_state[is_usable ? "idle" : "unavailable"] += capacity.total - taken;
  }
  void write(Family& family, const Label& scheduler) const {
    for (const auto& [state, count] : by_state) family.add({scheduler, {"state", state}}, count);
  }
};

void add_nodes(const ClusterView& cluster, const Label& scheduler, Exposition& page) {
  if (cluster.nodes->asked_at <= 0) return;
  Family& info = page("keel_node_info", "A node's host and state, and the scheduler's reason for that.");
  Family& total = page("keel_node_gpus", "The GPUs of a node that has any.");
  Family& allocated = page("keel_node_allocated_gpus", "Those of them that jobs hold.");
  std::map<std::string_view, int64_t> states;
  Use gpu_use;
  Use cpu_use;
  for (const auto& [name, node] : cluster.nodes->items) {
    const GpuDetail* detail = cluster.gpus->find(name);
    const ResourceCount& gpus = detail != nullptr && detail->of_node.total > 0 ? detail->of_node : node.gpus;
    ++states[node.state];
    gpu_use.add(gpus, node.state);
    cpu_use.add(node.cpus, node.state);
    info.add({scheduler, {"node", name}, {"host", node.host}, {"state", node.state}, {"reason", node.reason}},
             1);
    if (gpus.total == 0) continue;
    total.add({scheduler, {"node", name}}, gpus.total);
    allocated.add({scheduler, {"node", name}}, gpus.allocated);
  }
  for (const std::string_view state : kNodeStates)
    page("keel_nodes", "Nodes by state.").add({scheduler, {"state", state}}, states[state]);
  gpu_use.write(page("keel_gpus", "GPUs that jobs hold, could get, or cannot get."), scheduler);
  cpu_use.write(page("keel_cpus", "CPUs, or LSF's slots, that jobs hold, could get, or cannot get."),
                scheduler);
}

void add_reservations(const ClusterView& cluster, const Label& scheduler, const Pseudonyms& pseudonyms,
                      Exposition& page) {
  for (const auto& [name, reservation] : cluster.reservations->items | std::views::take(kMostReservations)) {
    // Both schedulers name a reservation after its user unless told otherwise.
    const std::string shown =
        pseudonyms.hides_users ? "name-" + pseudonyms.digest("reservation " + name) : name;
    const auto add = [&](const char* series, const char* help, std::optional<double> value) {
      page(series, help).add({scheduler, {"reservation", shown}}, value);
    };
    add("keel_reservation_active", "1 while a reservation is in force.", reservation.is_active);
    add("keel_reservation_nodes", "The nodes of a reservation.", reservation.nodes);
    add("keel_reservation_cpus", "The CPUs or slots of a reservation.", reservation.cpus);
    add("keel_reservation_start_timestamp_seconds", "When a reservation starts.",
        if_known(reservation.start_at));
    add("keel_reservation_end_timestamp_seconds", "When a reservation ends.", if_known(reservation.end_at));
  }
}

void add_shares(const ClusterView& cluster, const Label& scheduler, const Pseudonyms& pseudonyms,
                Exposition& page) {
  Family& target = page("keel_fair_share_target_ratio", "The share that a team or user is entitled to.");
  Family& usage = page("keel_fair_share_usage_ratio", "The share that a team or user has recently had.");
  Family& priority =
      page("keel_fair_share_priority", "Slurm's fair-share factor, or LSF's dynamic priority.");
  for (const auto& [holder, share] : cluster.shares->items | std::views::take(kMostShares)) {
    const auto& [real_user, team, queue] = holder;
    const std::string user = pseudonyms.user(real_user);
    const std::initializer_list<Label> labels = {scheduler, {"queue", queue}, {"team", team}, {"user", user}};
    target.add(labels, share.target);
    usage.add(labels, share.usage);
    priority.add(labels, share.priority);
  }
  omitted_series(page).add({scheduler, {"kind", "shares"}},
                           std::max<int64_t>(std::ssize(cluster.shares->items) - kMostShares, 0));
}

}  // namespace

void add_cluster_series(const ClusterView& cluster, const Pseudonyms& pseudonyms, Exposition& page) {
  const Label scheduler = {"scheduler", cluster.scheduler};
  add_nodes(cluster, scheduler, page);
  add_reservations(cluster, scheduler, pseudonyms, page);
  add_shares(cluster, scheduler, pseudonyms, page);
  for (const auto& [name, queue] : cluster.queues->items)
    page("keel_queue_open", "1 if a queue takes jobs and starts them.")
        .add({scheduler, {"queue", name}}, queue.is_open);
}

}  // namespace keel::monitor
