// A cluster without nodes, as in the literature on backfill: any devices will do. Each zone is a timeline.
#include "simulate/schedule/machine.h"

namespace keel::sim {
namespace {

class Pool final : public Machine {
 public:
  Pool(const Site& site, const Zones& zones, const Policy& policy)
      : Machine(zones, site.devices, policy.backfill == Backfill::kReserve), stairs_(zones.all().size()) {
    for (const Zones::Zone& zone : zones.all()) lines_.emplace_back(zone.size);
  }

  void occupy(const Pieces& pieces, Time until, int sign) override {
    for (const Piece& piece : pieces) {
      lines_[piece.node].occupy(sign * piece.devices, until);
      free_ -= sign * piece.devices;
      stairs_[piece.node].time = kNever;
    }
  }

  void hold(const Hold& hold, int sign) override {
    for (const Piece& piece : hold.pieces) {
      lines_[piece.node].hold(sign * piece.devices, hold.start, hold.end);
      stairs_[piece.node].time = kNever;
    }
  }

  bool could_fit(const Request& request, Time now) const override { return lacking(request, now) <= 0; }

  Time longest(const Request& request, Time now) override {
    offers_.clear();
    for (const int32_t zone : request.access->zones) {
      const Time allowed = zones_.longest(zone, request, now);
      for (const Offer& step : stairs(zone, now)) {
        if (request.may_backfill || step.duration == kNever)
          offers_.push_back({std::min(step.duration, allowed), step.count});
      }
    }
    return longest_offered(request.shape.devices);
  }

  bool place(const Request& request, Time now, Pieces& pieces) override {
    pieces.clear();
    int32_t needed = request.shape.devices;
    for (const int32_t zone : request.access->zones) {
      if (zones_.longest(zone, request, now) < request.duration) continue;
      int32_t room = 0;
      for (const Offer& step : stairs(zone, now)) {
        if (step.duration >= (request.may_backfill ? request.duration : kNever)) room += step.count;
      }
      if (room > 0) pieces.push_back({zone, std::min(room, needed)});
      needed -= room;
      if (needed <= 0) return true;
    }
    return false;
  }

  Hold plan(const Request& request, Time now, Time give_up) override {
    const int32_t devices = request.shape.devices;
    if (lines_.size() == 1) {
      Time start = now;
      for (Time open = zones_.opens(0, request, now); open < give_up;
           open = zones_.opens(0, request, start)) {
        start = lines_[0].earliest(devices, request.duration, open, give_up);
        if (start == open) return {start, start + request.duration, {{0, devices}}};
      }
      return {};
    }
    if (!zones_.ever_admits(request, now)) return {};
    std::vector<Timeline::Cursor> cursors;
    for (const Timeline& line : lines_) cursors.emplace_back(line, now);
    std::vector<Time> opens(lines_.size(), -kNever);
    Hold hold;
    for (Time start = now, next = 0; start < give_up; start = next) {
      next = kNever;
      int32_t most = 0;
      for (const int32_t zone : request.access->zones) {
        if (opens[zone] < start) opens[zone] = zones_.opens(zone, request, start);
        if (opens[zone] == start) {
          cursors[zone].advance_to(start);
          most += std::max(0, cursors[zone].free());
        }
        next = std::min(next, opens[zone] == start ? cursors[zone].next_change() : opens[zone]);
      }
      if (most < devices) continue;
      hold = {start, start + request.duration};
      int32_t needed = devices;
      for (const int32_t zone : request.access->zones) {
        const int32_t room = opens[zone] == start ? cursors[zone].least_until(hold.end) : 0;
        if (room > 0) hold.pieces.push_back({zone, std::min(room, needed)});
        needed -= room;
        if (needed <= 0) return hold;
      }
    }
    return {};
  }

  bool may_advance(const Hold& /*hold*/, const Pieces& /*freed*/, Time /*now*/) const override {
    return true;
  }

  void start_count(const Request& request, Time now) override {
    counted_ = request;
    counted_at_ = now;
    lacking_ = lacking(request, now);
  }

  bool count(const Pieces& victim) override {
    for (const Piece& piece : victim) {
      if (zones_.longest(piece.node, counted_, counted_at_) >= counted_.duration) lacking_ -= piece.devices;
    }
    return lacking_ <= 0;
  }

  int32_t zone_of(int32_t node) const override { return node; }

 private:
  // The free devices of a zone, by how long they stay so.
  struct Stairs {
    Time time = kNever;  // when this was true
    std::vector<Offer> steps;
  };

  int32_t lacking(const Request& request, Time now) const {
    int32_t needed = request.shape.devices;
    for (const int32_t zone : request.access->zones) {
      if (zones_.longest(zone, request, now) >= request.duration) needed -= lines_[zone].free();
    }
    return needed;
  }

  const std::vector<Offer>& stairs(int32_t zone, Time now) {
    Stairs& stairs = stairs_[zone];
    if (stairs.time == now) return stairs.steps;
    stairs.time = now;
    stairs.steps.clear();
    Timeline::Cursor cursor(lines_[zone], now, !gathers_);
    for (int32_t left = cursor.free(); left > 0;) {
      const Time time = cursor.advance_to_shortage(left);
      const int32_t after = time == kNever ? 0 : std::max(0, cursor.free());
      stairs.steps.push_back({time == kNever ? kNever : time - now, left - after});
      left = after;
    }
    return stairs.steps;
  }

  std::vector<Stairs> stairs_;
  Request counted_;
  Time counted_at_ = 0;
  int32_t lacking_ = 0;
};

}  // namespace

std::unique_ptr<Machine> make_pool(const Site& site, const Zones& zones, const Policy& policy) {
  return std::make_unique<Pool>(site, zones, policy);
}

}  // namespace keel::sim
