#include "simulate/schedule/roster.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"

namespace keel::sim {
namespace {

using Key = std::array<int32_t, 4>;
struct KeyHash {
  size_t operator()(const Key& key) const {
    const auto half = [&](size_t i) {
      return static_cast<uint64_t>(key[i]) << 32 | static_cast<uint32_t>(key[i + 1]);
    };
    return random_bits(random_bits(half(0), 0), half(2));
  }
};
using Numbers = std::unordered_map<Key, int32_t, KeyHash>;

template <class Rule>
double share_of_largest(const std::vector<Rule>& rules, const std::string& name, double Rule::* value) {
  const auto found = std::ranges::find(rules, name, &Rule::name);
  if (found == rules.end() || (*found).*value == 0) return 0;
  return (*found).*value / (*std::ranges::max_element(rules, {}, value)).*value;
}

}  // namespace

Shape shape_of(const Job& job, const Site& site) {
  const int32_t full = site.devices_per_node;
  if (full == 0) return {.devices = job.devices};
  int32_t width = std::min(job.devices, full);
  if (job.nodes > 1 && job.nodes <= site.devices / full)
    width = std::min(width, static_cast<int32_t>(ceil_div(job.devices, job.nodes)));
  return {job.devices, job.devices / width, width, job.devices % width};
}

class RosterBuilder {
 public:
  RosterBuilder(Roster& roster, const Workload& workload, const Site& site, const Policy& policy,
                const Zones& zones, const Directory& directory, ShareTree& shares)
      : roster_(roster),
        workload_(workload),
        site_(site),
        policy_(policy),
        zones_(zones),
        directory_(directory),
        shares_(shares) {
    roster.queues = policy.queues;
    for (int32_t number = 0; number < std::ssize(workload.queues); ++number) {
      const std::string& name = workload.queues[number];
      const auto found = std::ranges::find(policy.queues, name, &QueueRule::name);
      queue_numbers_.push_back(static_cast<int32_t>(
          found == policy.queues.end() ? std::ssize(roster.queues) : found - policy.queues.begin()));
      if (found == policy.queues.end()) roster.queues.push_back({.name = name});
    }
    for (int32_t number = 0; number < std::ssize(policy.queues); ++number) {
      if (policy.queues[number].from_devices > 0) routes_[policy.queues[number].from_devices] = number;
    }
    counts_slots_ =
        std::ranges::any_of(policy.limits, [](const LimitRule& rule) { return rule.slots < kNever; });
  }

  void build(Outcome& outcome) {
    roster_.entries.resize(workload_.jobs.size());
    for (int32_t job = 0; job < std::ssize(workload_.jobs); ++job) outcome.jobs[job].fate = enter(job);
    roster_.kinds = static_cast<int32_t>(kinds_.size());
    if (policy_.exact_estimates) outcome.remarks.emplace_back("the scheduler knows each run time exactly");
    if (unlimited_ > 0 && !policy_.exact_estimates) {
      const std::string estimate =
          policy_.estimate_factor > 0
              ? fmt::format("to be limited to {} times their run time", policy_.estimate_factor)
              : "to run for ever";
      outcome.remarks.push_back(fmt::format("jobs without a run limit are taken {} (see [estimates]): {}",
                                            estimate, format_count(unlimited_)));
    }
    if (defaulted_ > 0)
      outcome.remarks.push_back(
          fmt::format("jobs without a run limit take their queue's: {}", format_count(defaulted_)));
    if (cut_ > 0)
      outcome.remarks.push_back(
          fmt::format("jobs that ran past their limit are ended at it: {}", format_count(cut_)));
    if (extended_ > 0 && !policy_.exact_estimates)
      outcome.remarks.push_back(fmt::format(
          "jobs whose checkpoints do not fit in their limit get a longer one: {}", format_count(extended_)));
  }

 private:
  Fate enter(int32_t number) {
    const Job& job = workload_.jobs[number];
    if (job.devices > site_.devices) return Fate::kTooLarge;
    const auto route = routes_.upper_bound(job.devices);
    const int32_t queue = route == routes_.begin() ? queue_numbers_[job.queue] : std::prev(route)->second;
    const QueueRule& rule = roster_.queues[queue];
    if (rule.max_limit > 0 && job.limit > rule.max_limit) return Fate::kOverQueueLimit;
    const int32_t lane_number = lane(job, owner(job, queue));
    Lane& lane = roster_.lanes[lane_number];
    if (roster_.full_counter(lane) != nullptr) return Fate::kOverLimit;

    Time limit = job.limit > 0 ? job.limit : rule.default_limit > 0 ? rule.default_limit : rule.max_limit;
    const bool is_unlimited = limit == 0;
    const Time run = is_unlimited ? job.run : std::min<Time>(job.run, limit);
    if (is_unlimited) {
      const Time estimate = std::llround(static_cast<double>(run) * policy_.estimate_factor);
      limit = estimate == 0 ? kNoLimit : std::min(estimate, kLongestRun);
    }
    if (policy_.exact_estimates) limit = run;
    const Time with_saves = lane.checkpoints.seconds_for(run);
    if (with_saves > kLongestRun) {
      refuse(
          "policy {}: with a checkpoint of {}s after every {}s, job {} would run for over ten years; "
          "lengthen checkpoint.every or shorten checkpoint.save",
          policy_.name, lane.checkpoints.save, lane.checkpoints.interval, workload_.id(job));
    }
    const Request request = {lane.shape, std::max(limit, with_saves), roster_.owners[lane.owner].access,
                             Reach::kAllLoans};
    if (!zones_.ever_admits(request, job.submit)) return Fate::kNoRoomAllowed;
    unlimited_ += is_unlimited ? 1 : 0;
    defaulted_ += job.limit == 0 && !is_unlimited ? 1 : 0;
    cut_ += run < job.run ? 1 : 0;
    extended_ += with_saves > limit && !is_unlimited ? 1 : 0;
    roster_.entries[number] = {lane_number, static_cast<int32_t>(lane.jobs.size()), static_cast<int32_t>(run),
                               static_cast<int32_t>(limit)};
    lane.jobs.push_back(number);
    return Fate::kWaiting;
  }

  int32_t owner(const Job& job, int32_t queue) {
    const auto [known, is_new] = owners_of_names_.try_emplace({job.user, job.group, queue, job.qos});
    if (!is_new) return known->second;
    const Identity identity = directory_.identify(workload_.users[job.user], workload_.groups[job.group]);
    const QueueRule& rule = roster_.queues[queue];
    const std::string& qos = workload_.qos[job.qos];
    // The queues that the policy does not list are all alike.
    Owner owner = {.queue = std::min(queue, static_cast<int32_t>(policy_.queues.size())),
                   .access = access(identity, rule, qos)};
    if (policy_.fair_share.kind != FairShareKind::kNone && rule.fair_share)
      owner.leaf = shares_.leaf(identity, policy_.fair_share.per_queue ? rule.name : "");
    owner.fixed_score =
        policy_.weights.queue * share_of_largest(policy_.queues, rule.name, &QueueRule::factor) +
        policy_.weights.qos * share_of_largest(policy_.qos, qos, &QosRule::priority);
    for (const LimitRule& limit : policy_.limits) {
      if (selects(limit.jobs_of, identity, rule.name, qos)) add_counters(limit, identity, rule.name, owner);
    }
    const auto [same, is_first] = owners_.try_emplace(owner, static_cast<int32_t>(roster_.owners.size()));
    if (is_first) roster_.owners.push_back(owner);
    return known->second = same->second;
  }

  void add_counters(const LimitRule& limit, const Identity& identity, const std::string& queue,
                    Owner& owner) {
    for (const std::string& group : limit.per_group ? identity.groups : std::vector<std::string>(1)) {
      if (limit.per_group && !admits(limit.jobs_of.groups, group)) continue;
      std::string name = limit.name;
      if (limit.per_user) name += ", user " + identity.user;
      if (limit.per_group) name += ", group " + group;
      if (limit.per_queue) name += ", queue " + queue;
      const auto [found, is_new] =
          counters_.try_emplace({&limit, name}, static_cast<int32_t>(roster_.counters.size()));
      if (is_new)
        roster_.counters.push_back(
            {name, limit.devices ? limit.devices->of(site_.devices) : kNever, limit.slots, limit.jobs});
      owner.counters.push_back(found->second);
    }
  }

  const Access* access(const Identity& identity, const QueueRule& queue, const std::string& qos) {
    Access access;
    for (const GuaranteeRule& rule : policy_.guarantees) {
      if (selects(rule.owners, identity, queue.name, qos))
        access.guarantees |= uint64_t{1} << access.loans.size();
      const bool may_borrow = admits(rule.lend_to_queues, queue.name);
      access.loans.push_back(!may_borrow                                     ? 0
                             : rule.lend_to_preemptible && queue.preemptible ? kNever
                                                                             : rule.lend_up_to);
    }
    for (size_t i = 0; i < policy_.reservations.size(); ++i) {
      const Selector& owners = policy_.reservations[i].owners;
      if (!owners.is_empty() && selects(owners, identity, queue.name, qos))
        access.reservations |= uint64_t{1} << i;
    }
    zones_.rank(access);
    const auto found = std::ranges::find(roster_.accesses_, access);
    return found != roster_.accesses_.end() ? &*found : &roster_.accesses_.emplace_back(std::move(access));
  }

  bool can_be_interrupted(const Owner& owner) const {
    for (size_t i = 0; i < policy_.reservations.size(); ++i) {
      if (policy_.reservations[i].kills && has_bit(owner.access->reservations, i)) return true;
    }
    return site_.fails || roster_.queues[owner.queue].preemptible;
  }

  Checkpoints checkpoints(const Owner& owner, int32_t devices) const {
    const Time every = roster_.queues[owner.queue].checkpoint.value_or(policy_.checkpoint);
    if (every != kAutoCheckpoint) return {every, policy_.save_seconds};
    if (!can_be_interrupted(owner)) return {};
    const double best = checkpoint_interval_seconds(site_.model.mtbf_seconds(devices),
                                                    static_cast<double>(policy_.save_seconds));
    return {std::llround(std::clamp<double>(best, 1, kLongestRun)), policy_.save_seconds};
  }

  int32_t lane(const Job& job, int32_t owner_number) {
    const Shape shape = shape_of(job, site_);
    const int32_t slots = counts_slots_ ? job.slots : 0;
    const auto [found, is_new] = lanes_.try_emplace({owner_number, shape.devices, shape.width, slots},
                                                    static_cast<int32_t>(roster_.lanes.size()));
    if (!is_new) return found->second;
    const Owner& owner = roster_.owners[owner_number];
    Lane lane = {.owner = owner_number,
                 .shape = shape,
                 .slots = slots,
                 .checkpoints = checkpoints(owner, shape.devices)};
    lane.kind = kinds_.try_emplace({shape, owner.access, owner.queue}, static_cast<int32_t>(kinds_.size()))
                    .first->second;
    lane.fits_without_loans = zones_.ever_admits({shape, 1, owner.access, Reach::kWithoutLoans}, job.submit);
    // Slurm's size factor is the mean of a job's share of the nodes and of the processors.
    const double of_devices = static_cast<double>(shape.devices) / site_.devices;
    const double of_nodes =
        shape.nodes == 0 ? of_devices
                         : static_cast<double>(shape.all_nodes()) * site_.devices_per_node / site_.devices;
    const double size = (of_devices + of_nodes) / 2;
    lane.size_score = policy_.weights.size * (policy_.weights.favor_small ? 1 - size : size) +
                      policy_.weights.devices * of_devices;
    roster_.lanes.push_back(std::move(lane));
    return found->second;
  }

  Roster& roster_;
  const Workload& workload_;
  const Site& site_;
  const Policy& policy_;
  const Zones& zones_;
  const Directory& directory_;
  ShareTree& shares_;
  std::vector<int32_t> queue_numbers_;
  std::map<int64_t, int32_t> routes_;
  Numbers owners_of_names_;
  Numbers lanes_;
  std::map<Owner, int32_t> owners_;
  std::map<std::tuple<Shape, const Access*, int32_t>, int32_t> kinds_;
  std::map<std::pair<const LimitRule*, std::string>, int32_t> counters_;
  bool counts_slots_ = false;
  int64_t unlimited_ = 0;
  int64_t defaulted_ = 0;
  int64_t cut_ = 0;
  int64_t extended_ = 0;
};

Roster::Roster(const Workload& workload, const Site& site, const Policy& policy, const Zones& zones,
               const Directory& directory, ShareTree& shares, Outcome& outcome) {
  RosterBuilder(*this, workload, site, policy, zones, directory, shares).build(outcome);
}

void Roster::count_against_limits(const Lane& lane, int sign) {
  for (const int32_t number : owners[lane.owner].counters) {
    counters[number].devices -= sign * lane.shape.devices;
    counters[number].slots -= sign * lane.slots;
    counters[number].jobs -= sign;
  }
}

}  // namespace keel::sim
