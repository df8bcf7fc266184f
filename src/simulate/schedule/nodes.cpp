// A cluster of equal nodes in racks. A hold is on certain nodes, so that no backfill can fragment it.
#include <utility>

#include "simulate/schedule/free_nodes.h"
#include "simulate/schedule/machine.h"
#include "simulate/schedule/node_planner.h"
#include "simulate/schedule/racks.h"

namespace keel::sim {
namespace {

class Nodes final : public Machine {
 public:
  Nodes(const Site& site, const Zones& zones, const Policy& policy)
      : Machine(zones, site.devices, policy.backfill == Backfill::kReserve),
        width_(site.devices_per_node),
        nodes_per_rack_(site.nodes_per_rack),
        spreads_(policy.spread),
        planner_(profiles_, zones, site) {
    for (const Zones::Zone& zone : zones.all()) {
      const FreeNodes none(zone.first, zone.size, width_);
      indices_.push_back({none, none});
      for (int32_t node = zone.first; node < zone.first + zone.size; ++node) {
        profiles_.emplace_back(width_);
        zone_of_.push_back(static_cast<int32_t>(indices_.size() - 1));
        index(node, 1);
      }
    }
    counted_devices_.resize(profiles_.size());
  }

  void occupy(const Allocation& allocation, Time until, int sign) override {
    ++changes_;
    for (const NodeAllocation& part : allocation) {
      index(part.node, -1);
      profiles_[part.node].occupy(sign * part.devices, until);
      index(part.node, 1);
      free_ -= sign * part.devices;
    }
    planner_.occupied(allocation, until, sign);
  }

  void hold(const Hold& hold, int sign) override {
    ++changes_;
    for (const NodeAllocation& part : hold.allocation) {
      index(part.node, -1);
      profiles_[part.node].hold(sign * part.devices, hold.start, hold.end);
      index(part.node, 1);
    }
    planner_.held(hold, sign);
    holds_ += sign;
    const bool is_sole = sign > 0 && holds_ == 1 && hold.allocation[0].devices == width_;
    sole_start_ = is_sole ? hold.start : kNever;
  }

  bool could_fit(const Request& request, Time now) const override {
    const Shape& shape = request.shape;
    return available(request, now, shape.width) >= shape.nodes &&
           (shape.rest == 0 || available(request, now, shape.rest) > shape.nodes);
  }

  Time longest(const Request& request, Time now) override {
    const Shape& shape = request.shape;
    const Time longest = longest_for(request, now, shape.width, shape.nodes);
    return shape.rest == 0 || longest == 0
               ? longest
               : std::min(longest, longest_for(request, now, shape.rest, shape.nodes + 1));
  }

  bool place(const Request& request, Time now, Allocation& allocation) override {
    const Shape& shape = request.shape;
    allocation.clear();
    return could_fit(request, now) && choose(request, now, shape.width, shape.nodes, allocation) &&
           (shape.rest == 0 || choose(request, now, shape.rest, 1, allocation));
  }

  Hold plan(const Request& request, Time now, Time give_up) override {
    return planner_.plan(request, now, give_up);
  }

  bool may_advance(const Hold& hold, const Allocation& freed, Time now) const override {
    const int32_t width = hold.allocation[0].devices;
    // The second case covers the hold's own nodes, where it is in its own way.
    return std::ranges::any_of(freed, [&](const NodeAllocation& part) {
      const AvailabilityProfile& profile = profiles_[part.node];
      return profile.ready(width) < hold.start &&
             (AvailabilityProfile::Cursor(profile, hold.start - 1).free() >= width ||
              profile.earliest(width, hold.end - hold.start, now, hold.start) < hold.start);
    });
  }

  void start_count(const Request& request, Time now) override {
    counted_ = request;
    counted_at_ = now;
    std::ranges::fill(counted_devices_, 0);
    wide_ = available(request, now, request.shape.width);
    narrow_ = request.shape.rest == 0 ? 0 : available(request, now, request.shape.rest);
  }

  bool count(const Allocation& victim) override {
    const Shape& shape = counted_.shape;
    for (const NodeAllocation& part : victim) {
      if (zones_.longest(zone_of_[part.node], counted_, counted_at_) < counted_.duration) continue;
      const int32_t before = profiles_[part.node].free() + counted_devices_[part.node];
      counted_devices_[part.node] += part.devices;
      if (before < shape.width && before + part.devices >= shape.width) ++wide_;
      if (before < shape.rest && before + part.devices >= shape.rest) ++narrow_;
    }
    return wide_ >= shape.nodes && (shape.rest == 0 || narrow_ > shape.nodes);
  }

  int32_t zone_of(int32_t node) const override { return zone_of_[node]; }

 private:
  struct Index {
    FreeNodes plain;
    FreeNodes held;
  };

  void index(int32_t node, int sign) {
    Index& zone = indices_[zone_of_[node]];
    (profiles_[node].is_held() ? zone.held : zone.plain).add(node, profiles_[node].free(), sign);
  }

  int32_t available(const Request& request, Time now, int32_t width) const {
    int32_t count = 0;
    for (const int32_t zone : request.access->zones) {
      if (zones_.longest(zone, request, now) < request.duration) continue;
      count +=
          indices_[zone].plain.count_with_at_least(width) + indices_[zone].held.count_with_at_least(width);
    }
    return count;
  }

  // For a node that is held and has `width` free.
  Time offered(int32_t node, int32_t width, const Request& request, Time now) const {
    const Time until =
        sole_start_ < kNever ? sole_start_ : profiles_[node].lasts(width, now, !reserves_slots_);
    return until == kNever ? kNever : request.may_backfill ? std::max<Time>(0, until - now) : 0;
  }

  Time longest_for(const Request& request, Time now, int32_t width, int32_t count) {
    offers_.clear();
    int32_t found = 0;
    for (const int32_t zone : request.access->zones) {
      const Index& index = indices_[zone];
      const int32_t plain = index.plain.count_with_at_least(width);
      const int32_t held = index.held.count_with_at_least(width);
      const Time allowed = plain + held == 0 ? 0 : zones_.longest(zone, request, now);
      if (allowed == 0) continue;
      if (allowed == kNever && plain >= count) return kNever;
      found += plain + held;
      if (plain > 0) offers_.push_back({allowed, plain});
      if (plain >= count || held == 0) continue;
      if (sole_start_ < kNever) {
        offers_.push_back({std::min(allowed, offered(0, width, request, now)), held});
        continue;
      }
      for (int32_t free = width; free <= width_; ++free) {
        uint64_t state = 0;
        index.held.find(free, [&](int32_t node) {
          if (std::exchange(state, planner_.state(node)) != planner_.state(node))
            offers_.push_back({std::min(allowed, offered(node, width, request, now)), 0});
          ++offers_.back().count;
          return false;
        });
      }
    }
    return found < count ? 0 : longest_offered(count);
  }

  // Adds `count` nodes to `allocation`. Nodes that are not held go first, so that a plan can still move
  // forward.
  bool choose(const Request& request, Time now, int32_t width, int32_t count, Allocation& allocation) {
    const size_t earlier = allocation.size();
    const size_t wanted = earlier + count;
    const bool by_rack = count > 1 && nodes_per_rack_ > 0 && !spreads_;
    for (const int32_t zone : request.access->zones) {
      if (zones_.longest(zone, request, now) < request.duration) continue;
      for (const bool held : {false, true}) {
        if (held && sole_start_ < kNever && offered(0, width, request, now) < request.duration) continue;
        const FreeNodes& nodes = held ? indices_[zone].held : indices_[zone].plain;
        candidates_.clear();
        const auto consider = [&](int32_t node) {
          const auto is_taken = [&](const NodeAllocation& part) { return part.node == node; };
          if (std::any_of(allocation.begin(), allocation.begin() + static_cast<std::ptrdiff_t>(earlier),
                          is_taken))
            return false;
          if (!held || offered(node, width, request, now) >= request.duration) candidates_.push_back(node);
          return !by_rack && allocation.size() + candidates_.size() == wanted;
        };
        for (int32_t i = width; i <= width_ && !nodes.find(spreads_ ? width_ + width - i : i, consider);) ++i;
        if (allocation.size() + candidates_.size() > wanted)
          keep_fewest_racks(candidates_, wanted - allocation.size(), nodes_per_rack_);
        for (const int32_t node : candidates_) allocation.push_back({node, width});
        if (allocation.size() == wanted) return true;
      }
    }
    return false;
  }

  int32_t width_;
  int32_t nodes_per_rack_;
  bool spreads_;
  std::vector<Index> indices_;
  std::vector<int32_t> zone_of_;
  NodePlanner planner_;
  int32_t holds_ = 0;
  Time sole_start_ = kNever;  // of the only hold, if it is on whole nodes: they then all offer the same

  std::vector<int32_t> candidates_;

  Request counted_;
  Time counted_at_ = 0;
  std::vector<int32_t> counted_devices_;
  int32_t wide_ = 0;
  int32_t narrow_ = 0;
};

}  // namespace

std::unique_ptr<Machine> make_nodes(const Site& site, const Zones& zones, const Policy& policy) {
  return std::make_unique<Nodes>(site, zones, policy);
}

}  // namespace keel::sim
