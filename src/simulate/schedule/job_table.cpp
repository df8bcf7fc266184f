#include "simulate/schedule/job_table.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"

namespace keel::sim {
namespace {

using Key = std::array<int32_t, 6>;
struct KeyHash {
  size_t operator()(const Key& key) const {
    const auto half = [&](size_t i) {
      return static_cast<uint64_t>(key[i]) << 32 | static_cast<uint32_t>(key[i + 1]);
    };
    return random_bits(random_bits(half(0), half(4)), half(2));
  }
};
using IndexOfKey = std::unordered_map<Key, int32_t, KeyHash>;

template <class Rule>
double share_of_largest(const std::vector<Rule>& rules, const std::string& name, double Rule::* value) {
  const auto found = std::ranges::find(rules, name, &Rule::name);
  if (found == rules.end() || (*found).*value == 0) return 0;
  return (*found).*value / (*std::ranges::max_element(rules, {}, value)).*value;
}

// The fewest nodes that hold the job, or as many as the trace says.
JobShape shape_of(const TraceJob& job, const Site& site) {
  const int32_t full = site.devices_per_node;
  if (full == 0) return {.devices = job.devices};
  int32_t width = std::min(job.devices, full);
  if (job.nodes > 1 && job.nodes <= site.devices / full)
    width = std::min(width, static_cast<int32_t>(ceil_div(job.devices, job.nodes)));
  return {job.devices, job.devices / width, width, job.devices % width};
}

struct JobTableBuilder {
  JobTable& table;
  const Workload& workload;
  const Site& site;
  const Policy& policy;
  const Zones& zones;
  const Directory& directory;
  ShareTree& shares;
  std::vector<int32_t> queue_numbers;
  std::map<int64_t, int32_t> routes;
  IndexOfKey associations_of_names;
  IndexOfKey buckets;
  std::map<Association, int32_t> associations;
  std::map<std::tuple<JobShape, const Access*, int32_t>, int32_t> kinds;
  std::map<std::pair<const LimitRule*, std::string>, int32_t> counters;
  bool counts_slots =
      std::ranges::any_of(policy.limits, [](const auto& rule) { return rule.slots < kNever; });
  std::vector<int64_t> devices_of_type;  // for each of the workload's
  int64_t unlimited = 0;
  int64_t defaulted = 0;
  int64_t cut = 0;
  int64_t extended = 0;

  void build(Outcome& outcome) {
    table.queues = policy.queues;
    for (int32_t number = 0; number < std::ssize(workload.queues); ++number) {
      const std::string& name = workload.queues[number];
      const auto found = std::ranges::find(policy.queues, name, &QueueRule::name);
      queue_numbers.push_back(static_cast<int32_t>(
          found == policy.queues.end() ? std::ssize(table.queues) : found - policy.queues.begin()));
      if (found == policy.queues.end()) table.queues.push_back({.name = name});
    }
    for (int32_t number = 0; number < std::ssize(policy.queues); ++number) {
      if (policy.queues[number].from_devices > 0) routes[policy.queues[number].from_devices] = number;
    }
    for (int32_t number = 0; number < std::ssize(workload.gpu_types); ++number) {
      const uint64_t named = site.types_named(workload.gpu_types[number]);
      int64_t& devices = devices_of_type.emplace_back(site.devices);
      for (size_t i = 0; i < site.types.size(); ++i) devices -= has_bit(named, i) ? 0 : site.types[i].devices;
    }
    table.entries.resize(workload.jobs.size());
    for (int32_t job = 0; job < std::ssize(workload.jobs); ++job) outcome.jobs[job].fate = enter(job);
    table.kinds = static_cast<int32_t>(kinds.size());
    if (policy.exact_estimates) outcome.remarks.emplace_back("the scheduler knows each run time exactly");
    const auto remark = [&](int64_t jobs, const std::string& text) {
      if (jobs > 0) outcome.remarks.push_back(fmt::format("jobs {}: {}", text, format_count(jobs)));
    };
    const double factor = policy.estimate_factor;
    const std::string estimate =
        factor > 0 ? fmt::format("to be limited to {} times their run time", factor) : "to run for ever";
    if (!policy.exact_estimates)
      remark(unlimited, "without a run limit are taken " + estimate + " (see [estimates])");
    remark(defaulted, "without a run limit take their queue's");
    remark(cut, "that ran past their limit are ended at it");
    if (!policy.exact_estimates)
      remark(extended, "whose checkpoints do not fit in their limit get a longer one");
  }

  Fate enter(int32_t number) {
    const TraceJob& job = workload.jobs[number];
    if (job.devices > site.devices) return Fate::kTooLarge;
    if (job.devices > devices_of_type[job.gpu_type]) return Fate::kLacksGpuType;
    const auto route = routes.upper_bound(job.devices);
    const int32_t queue = route == routes.begin() ? queue_numbers[job.queue] : std::prev(route)->second;
    const QueueRule& rule = table.queues[queue];
    if (rule.max_limit > 0 && job.limit > rule.max_limit) return Fate::kOverQueueLimit;
    int32_t bucket_number = bucket_of(job, association(job, queue), /*fits_without_loans=*/true);
    const Bucket& bucket = table.buckets[bucket_number];
    if (!table.is_within_limits(bucket)) return Fate::kOverLimit;

    Time limit = job.limit > 0 ? job.limit : rule.default_limit > 0 ? rule.default_limit : rule.max_limit;
    const bool is_unlimited = limit == 0;
    const Time run = is_unlimited ? job.run : std::min<Time>(job.run, limit);
    if (is_unlimited) {
      const Time estimate = std::llround(static_cast<double>(run) * policy.estimate_factor);
      limit = estimate == 0 ? kNoLimit : std::min(estimate, kLongestRun);
    }
    if (policy.exact_estimates) limit = run;
    const Time with_saves = bucket.checkpoints.seconds_for(run);
    if (with_saves > kLongestRun) {
      refuse(
          "policy {}: with a checkpoint of {}s after every {}s, job {} would run for over ten years; "
          "lengthen checkpoint.every or shorten checkpoint.save",
          policy.name, bucket.checkpoints.save, bucket.checkpoints.interval, workload.id(job));
    }
    Request request = {bucket.shape, std::max(limit, with_saves),
                       table.associations[bucket.association].access, Reach::kAllLoans};
    if (!zones.ever_admits(request, job.submit)) return Fate::kNoRoomAllowed;
    unlimited += is_unlimited ? 1 : 0;
    defaulted += job.limit == 0 && !is_unlimited ? 1 : 0;
    cut += run < job.run ? 1 : 0;
    extended += with_saves > limit && !is_unlimited ? 1 : 0;
    request.reach = Reach::kWithoutLoans;
    if (!policy.guarantees.empty() && !zones.ever_admits(request, job.submit))
      bucket_number = bucket_of(job, bucket.association, /*fits_without_loans=*/false);
    std::vector<int32_t>& jobs = table.buckets[bucket_number].jobs;
    table.entries[number] = {bucket_number, static_cast<int32_t>(jobs.size()), static_cast<int32_t>(run),
                             static_cast<int32_t>(limit)};
    jobs.push_back(number);
    return Fate::kWaiting;
  }

  int32_t association(const TraceJob& job, int32_t queue) {
    const auto [known, is_new] =
        associations_of_names.try_emplace({job.user, job.group, queue, job.qos, job.gpu_type});
    if (!is_new) return known->second;
    const Identity identity = directory.identify(workload.users[job.user], workload.groups[job.group]);
    const QueueRule& rule = table.queues[queue];
    const std::string& qos = workload.qos[job.qos];
    // The queues that the policy does not list are all alike.
    Association association = {.queue = std::min(queue, static_cast<int32_t>(policy.queues.size())),
                               .access = access(identity, rule, qos, workload.gpu_types[job.gpu_type])};
    if (policy.fair_share.kind != FairShareKind::kNone && rule.fair_share)
      association.leaf = shares.leaf(identity, policy.fair_share.per_queue ? rule.name : "");
    association.fixed_score =
        policy.weights.queue * share_of_largest(policy.queues, rule.name, &QueueRule::factor) +
        policy.weights.qos * share_of_largest(policy.qos, qos, &QosRule::priority);
    for (const LimitRule& limit : policy.limits) {
      if (selects(limit.jobs_of, identity, rule.name, qos))
        add_counters(limit, identity, rule.name, association);
    }
    const auto [same, is_first] = associations.try_emplace(association, table.associations.size());
    if (is_first) table.associations.push_back(association);
    return known->second = same->second;
  }

  void add_counters(const LimitRule& limit, const Identity& identity, const std::string& queue,
                    Association& association) {
    for (const std::string& group : limit.per_group ? identity.groups : std::vector<std::string>(1)) {
      if (limit.per_group && !admits(limit.jobs_of.groups, group)) continue;
      std::string name = limit.name;
      if (limit.per_user) name += ", user " + identity.user;
      if (limit.per_group) name += ", group " + group;
      if (limit.per_queue) name += ", queue " + queue;
      const auto [found, is_new] = counters.try_emplace({&limit, name}, table.counters.size());
      if (is_new)
        table.counters.push_back(
            {name, limit.devices ? limit.devices->of(site.devices) : kNever, limit.slots, limit.jobs});
      association.counters.push_back(found->second);
    }
  }

  const Access* access(const Identity& identity, const QueueRule& queue, const std::string& qos,
                       const std::string& gpu_type) {
    Access access = {.types = site.types_named(gpu_type)};
    for (const GuaranteeRule& rule : policy.guarantees) {
      if (selects(rule.owners, identity, queue.name, qos))
        access.guarantees |= uint64_t{1} << access.loans.size();
      const bool may_borrow = admits(rule.lend_to_queues, queue.name);
      const Time longest = rule.lend_to_preemptible && queue.preemptible ? kNever : rule.lend_up_to;
      access.loans.push_back(may_borrow ? longest : 0);
    }
    for (size_t i = 0; i < policy.reservations.size(); ++i) {
      const Selector& owners = policy.reservations[i].owners;
      if (!owners.is_empty() && selects(owners, identity, queue.name, qos))
        access.reservations |= uint64_t{1} << i;
    }
    zones.rank(access);
    const auto found = std::ranges::find(table.accesses, access);
    return found != table.accesses.end() ? &*found : &table.accesses.emplace_back(std::move(access));
  }

  bool can_be_interrupted(const Association& association) const {
    for (size_t i = 0; i < policy.reservations.size(); ++i) {
      if (policy.reservations[i].kills && has_bit(association.access->reservations, i)) return true;
    }
    return site.fails || table.queues[association.queue].preemptible;
  }

  // Only a job of several whole nodes has any, and only as many as the cluster leaves it.
  int32_t spares_of(const JobShape& shape, const QueueRule& queue, int64_t devices) const {
    const int64_t wanted = queue.spares.value_or(policy.spares);
    if (wanted == 0 || queue.copy_every.value_or(policy.copy_every) == kNever) return 0;
    if (site.devices_per_node == 0)
      refuse("policy {}: spares are nodes, and the cluster has none; add --devices-per-node or --cluster",
             policy.name);
    if (shape.nodes < 2 || shape.rest > 0 || shape.width < site.devices_per_node) return 0;
    return static_cast<int32_t>(std::min<int64_t>(wanted, (devices - shape.devices) / shape.width));
  }

  Checkpoints checkpoints(const Association& association, const JobShape& shape, int32_t spares) const {
    const QueueRule& queue = table.queues[association.queue];
    Checkpoints plan = {queue.checkpoint.value_or(policy.checkpoint), policy.save_seconds,
                        queue.copy_every.value_or(policy.copy_every)};
    if (plan.interval != kAutoCheckpoint) return plan;
    if (!can_be_interrupted(association)) return {};
    double mtbf = site.model.mtbf_seconds(shape.devices);
    if (plan.copy_every < kNever && !queue.preemptible) {
      // The disk serves the failures that no copy survives, and the one that finds no spare left.
      const double in_place = site.faults ? 0 : site.model.memory_share(1, false);
      mtbf /= site.model.disk_share + (1 - site.model.disk_share - in_place) / (spares + 1);
    }
    const double best = checkpoint_interval_seconds(mtbf, static_cast<double>(policy.save_seconds));
    plan.interval = std::llround(std::clamp<double>(best, 1, kLongestRun));
    return plan;
  }

  int32_t bucket_of(const TraceJob& job, int32_t association_number, bool fits_without_loans) {
    const Association& association = table.associations[association_number];
    JobShape shape = shape_of(job, site);
    const int32_t spares = spares_of(shape, table.queues[association.queue], devices_of_type[job.gpu_type]);
    shape.nodes += spares;
    shape.devices += spares * shape.width;
    const int32_t slots = counts_slots ? job.slots : 0;
    const Key key = {association_number,        shape.devices, shape.width, slots, spares,
                     fits_without_loans ? 1 : 0};
    const auto [found, is_new] = buckets.try_emplace(key, table.buckets.size());
    if (!is_new) return found->second;
    Bucket bucket = {.association = association_number,
                     .shape = shape,
                     .spares = spares,
                     .slots = slots,
                     .checkpoints = checkpoints(association, shape, spares),
                     .fits_without_loans = fits_without_loans};
    bucket.kind =
        kinds.try_emplace({shape, association.access, association.queue}, kinds.size()).first->second;
    // Slurm's size factor is the mean of a job's share of the nodes and of the CPUs.
    const double of_devices = static_cast<double>(shape.devices) / site.devices;
    const double of_nodes =
        shape.nodes == 0 ? of_devices
                         : static_cast<double>(shape.all_nodes()) * site.devices_per_node / site.devices;
    const double size = (of_devices + of_nodes) / 2;
    bucket.size_score = policy.weights.size * (policy.weights.favor_small ? 1 - size : size) +
                        policy.weights.devices * of_devices;
    table.buckets.push_back(std::move(bucket));
    return found->second;
  }
};

}  // namespace

JobTable::JobTable(const Workload& workload, const Site& site, const Policy& policy, const Zones& zones,
                   const Directory& directory, ShareTree& shares, Outcome& outcome) {
  JobTableBuilder{*this, workload, site, policy, zones, directory, shares}.build(outcome);
}

void JobTable::count_against_limits(const Bucket& bucket, int sign) {
  for (const int32_t number : associations[bucket.association].counters) {
    counters[number].devices -= sign * bucket.shape.devices;
    counters[number].slots -= sign * bucket.slots;
    counters[number].jobs -= sign;
  }
}

}  // namespace keel::sim
