// A cluster of equal nodes in racks. A hold is on certain nodes, so that no backfill can fragment it.
#include <utility>

#include "cluster/simulate/schedule/free_nodes.h"
#include "cluster/simulate/schedule/machine.h"
#include "cluster/simulate/schedule/racks.h"
#include "core/base/hash.h"

namespace keel::sim {
namespace {

class Nodes final : public Machine {
 public:
  Nodes(const Site& site, const Zones& zones, const Policy& policy)
      : Machine(zones, site.devices, policy.backfill == Backfill::kReserve),
        width_(site.devices_per_node),
        nodes_per_rack_(site.nodes_per_rack),
        spreads_(policy.spread),
        ready_(width_ + 1) {
    for (const Zones::Zone& zone : zones.all()) {
      const FreeNodes none(zone.first, zone.size, width_);
      indices_.push_back({none, none});
      for (int32_t node = zone.first; node < zone.first + zone.size; ++node) {
        lines_.emplace_back(width_);
        zone_of_.push_back(static_cast<int32_t>(indices_.size() - 1));
        index(node, 1);
      }
    }
    counted_devices_.resize(lines_.size());
    states_.resize(lines_.size());
  }

  void occupy(const Pieces& pieces, Time until, int sign) override {
    for (const Piece& piece : pieces) {
      index(piece.node, -1);
      lines_[piece.node].occupy(sign * piece.devices, until);
      index(piece.node, 1);
      states_[piece.node] += static_cast<uint64_t>(sign * piece.devices) * random_bits(0, until);
      free_ -= sign * piece.devices;
      for (const int32_t width : planned_widths_) ready_[width][piece.node] = lines_[piece.node].ready(width);
    }
  }

  void hold(const Hold& hold, int sign) override {
    const uint64_t mark = random_bits(random_bits(1, hold.start), hold.end);
    for (const Piece& piece : hold.pieces) {
      index(piece.node, -1);
      lines_[piece.node].hold(sign * piece.devices, hold.start, hold.end);
      states_[piece.node] += static_cast<uint64_t>(sign * piece.devices) * mark;
      index(piece.node, 1);
    }
    holds_ += sign;
    const bool is_sole = sign > 0 && holds_ == 1 && hold.pieces[0].devices == width_;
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

  bool place(const Request& request, Time now, Pieces& pieces) override {
    const Shape& shape = request.shape;
    pieces.clear();
    return could_fit(request, now) && choose(request, now, shape.width, shape.nodes, pieces) &&
           (shape.rest == 0 || choose(request, now, shape.rest, 1, pieces));
  }

  // The odd node of a shape is planned as wide as the others.
  Hold plan(const Request& request, Time now, Time give_up) override {
    if (!zones_.ever_admits(request, now)) return {};
    const int32_t width = request.shape.width;
    const int32_t count = request.shape.all_nodes();
    // No start can lie before the time at which enough nodes are ready each by itself. Moving on to that time
    // ends with one at which they all are.
    for (Time from = now;;) {
      if (find_starts(request, from, give_up, count) < count) return {};
      const Start* const last = select_starts(count);
      const bool is_settled = last->time == from || count == 1 || (holds_ == 0 && !zones_.has_reservations());
      from = last->time;
      if (!is_settled) continue;
      Hold hold = {from, from + request.duration};
      for (const Start& start : starts_) {
        for (int32_t i = 0; i < start.nodes && std::ssize(hold.pieces) < count; ++i)
          hold.pieces.push_back({start.first + i, width});
      }
      return hold;
    }
  }

  bool may_advance(const Hold& hold, const Pieces& freed) const override {
    const int32_t width = hold.pieces[0].devices;
    return std::ranges::any_of(
        freed, [&](const Piece& piece) { return lines_[piece.node].ready(width) < hold.start; });
  }

  void start_count(const Request& request, Time now) override {
    counted_ = request;
    counted_at_ = now;
    std::ranges::fill(counted_devices_, 0);
    wide_ = available(request, now, request.shape.width);
    narrow_ = request.shape.rest == 0 ? 0 : available(request, now, request.shape.rest);
  }

  bool count(const Pieces& victim) override {
    const Shape& shape = counted_.shape;
    for (const Piece& piece : victim) {
      if (zones_.longest(zone_of_[piece.node], counted_, counted_at_) < counted_.duration) continue;
      const int32_t before = lines_[piece.node].free() + counted_devices_[piece.node];
      counted_devices_[piece.node] += piece.devices;
      if (before < shape.width && before + piece.devices >= shape.width) ++wide_;
      if (before < shape.rest && before + piece.devices >= shape.rest) ++narrow_;
    }
    return wide_ >= shape.nodes && (shape.rest == 0 || narrow_ > shape.nodes);
  }

  int32_t zone_of(int32_t node) const override { return zone_of_[node]; }

 private:
  struct Index {
    FreeNodes plain;
    FreeNodes held;
  };

  // Neighbours that can start a job at the same time.
  struct Start {
    Time time;
    int32_t first;
    int32_t nodes;

    bool operator<(const Start& other) const {
      return time != other.time ? time < other.time : first < other.first;
    }
  };

  void index(int32_t node, int sign) {
    Index& zone = indices_[zone_of_[node]];
    (lines_[node].is_held() ? zone.held : zone.plain).add(node, lines_[node].free(), sign);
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
    const Time until = sole_start_ < kNever ? sole_start_ : lines_[node].lasts(width, now, !gathers_);
    return until == kNever ? kNever : request.may_backfill ? std::max<Time>(0, until - now) : 0;
  }

  Time longest_for(const Request& request, Time now, int32_t width, int32_t count) {
    offers_.clear();
    for (const int32_t zone : request.access->zones) {
      const Time allowed = zones_.longest(zone, request, now);
      if (allowed == 0) continue;
      const Index& index = indices_[zone];
      const int32_t plain = index.plain.count_with_at_least(width);
      offers_.push_back({allowed, plain});
      if (plain >= count || holds_ == 0) continue;
      if (sole_start_ < kNever) {
        offers_.push_back(
            {std::min(allowed, offered(0, width, request, now)), index.held.count_with_at_least(width)});
        continue;
      }
      for (int32_t free = width; free <= width_; ++free) {
        uint64_t state = 0;
        index.held.find(free, [&](int32_t node) {
          if (std::exchange(state, states_[node]) != states_[node])
            offers_.push_back({std::min(allowed, offered(node, width, request, now)), 0});
          ++offers_.back().count;
          return false;
        });
      }
    }
    return longest_offered(count);
  }

  // Adds `count` nodes to `pieces`. Nodes that are not held go first, so that a plan can still move forward.
  bool choose(const Request& request, Time now, int32_t width, int32_t count, Pieces& pieces) {
    const size_t earlier = pieces.size();
    const size_t wanted = earlier + count;
    const bool by_rack = count > 1 && nodes_per_rack_ > 0 && !spreads_;
    for (const int32_t zone : request.access->zones) {
      if (zones_.longest(zone, request, now) < request.duration) continue;
      for (const bool held : {false, true}) {
        if (held && sole_start_ < kNever && offered(0, width, request, now) < request.duration) continue;
        const FreeNodes& nodes = held ? indices_[zone].held : indices_[zone].plain;
        candidates_.clear();
        const auto consider = [&](int32_t node) {
          const auto is_taken = [&](const Piece& piece) { return piece.node == node; };
          if (std::any_of(pieces.begin(), pieces.begin() + static_cast<std::ptrdiff_t>(earlier), is_taken))
            return false;
          if (!held || offered(node, width, request, now) >= request.duration) candidates_.push_back(node);
          return !by_rack && pieces.size() + candidates_.size() == wanted;
        };
        for (int32_t i = width; i <= width_ && !nodes.find(spreads_ ? width_ + width - i : i, consider);) ++i;
        if (pieces.size() + candidates_.size() > wanted)
          keep_fewest_racks(candidates_, wanted - pieces.size(), nodes_per_rack_);
        for (const int32_t node : candidates_) pieces.push_back({node, width});
        if (pieces.size() == wanted) return true;
      }
    }
    return false;
  }

  // Moves the earliest `count` nodes to the front of starts_, and returns the entry with the last of them.
  const Start* select_starts(int32_t count) {
    Start* low = starts_.data();
    for (Start* high = low + starts_.size(); high - low > 1;) {
      Start* const middle = low + std::min<std::ptrdiff_t>((high - low) / 2, count);
      std::nth_element(low, middle, high);
      int32_t before = 0;
      for (const Start* start = low; start != middle; ++start) before += start->nodes;
      (before >= count ? high : low) = middle;
      if (before < count) count -= before;
    }
    return low;
  }

  // Fills starts_ with the nodes' earliest starts from `from` on, and returns how many nodes have one. It may
  // stop once `count` are as early as can be.
  int32_t find_starts(const Request& request, Time from, Time give_up, int32_t count) {
    const int32_t width = request.shape.width;
    std::vector<Time>& ready = ready_[width];
    if (ready.empty()) {
      planned_widths_.push_back(width);
      for (const Timeline& line : lines_) ready.push_back(line.ready(width));
    }
    starts_.clear();
    int32_t found = 0;
    int32_t at_once = 0;
    for (const int32_t zone : request.access->zones) {
      const Time open = zones_.opens(zone, request, from);
      const Zones::Zone& range = zones_.all()[zone];
      const int32_t end = range.first + range.size;
      for (int32_t node = range.first, next = 0; node < end && open < give_up; node = next) {
        for (next = node + 1; next < end && states_[next] == states_[node];) ++next;
        Time start = std::max(open, ready[node]);
        while (start < give_up) {
          const Time free = holds_ > 0 && lines_[node].is_held()
                                ? lines_[node].earliest(width, request.duration, start, give_up)
                                : start;
          start = range.reservations == 0 || free >= give_up ? free : zones_.opens(zone, request, free);
          if (start == free) break;
        }
        if (start >= give_up) continue;
        starts_.push_back({start, node, next - node});
        found += next - node;
        if (count == 1) give_up = start;
        if (start == from) at_once += next - node;
        if (at_once >= count) return found;
      }
    }
    return found;
  }

  int32_t width_;
  int32_t nodes_per_rack_;
  bool spreads_;
  std::vector<Index> indices_;
  std::vector<int32_t> zone_of_;
  std::vector<std::vector<Time>>
      ready_;  // Timeline::ready by width and node, for the widths that were planned
  std::vector<int32_t> planned_widths_;
  std::vector<uint64_t> states_;  // a hash of each timeline: the neighbours in a wide job are judged once
  int32_t holds_ = 0;
  Time sole_start_ = kNever;  // of the only hold, if it is on whole nodes: they then all offer the same

  std::vector<int32_t> candidates_;
  std::vector<Start> starts_;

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
