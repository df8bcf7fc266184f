// The devices of a cluster: which are in use until when, which are held for later, and where a job fits.
#pragma once

#include <memory>

#include "simulate/schedule/availability_profile.h"
#include "simulate/schedule/zones.h"

namespace keel::sim {

// Devices that are promised to a job which cannot start yet.
struct Hold {
  Time start = kNever;
  Time end = kNever;
  Allocation allocation;
};

class Machine {
 public:
  virtual ~Machine() = default;

  int32_t free() const { return free_; }
  // Counts the calls of occupy() and hold(), for whoever keeps answers.
  uint64_t changes() const { return changes_; }
  // Whether its nodes can stay with a job until then, without touching a hold.
  bool has_room(const Allocation& allocation, Time now, Time until) const {
    return std::ranges::all_of(allocation, [&](const NodeAllocation& part) {
      return profiles_[part.node].lasts(part.devices, now) >= until;
    });
  }

  // Each with a sign of -1 undoes itself.
  virtual void occupy(const Allocation& allocation, Time until, int sign) = 0;
  virtual void hold(const Hold& hold, int sign) = 0;

  // Whether the request fits now if nothing were held.
  virtual bool could_fit(const Request& request, Time now) const = 0;
  // The greatest duration for which it fits now; 0 if none.
  virtual Time longest(const Request& request, Time now) = 0;
  // Chooses devices now. False if it does not fit.
  virtual bool place(const Request& request, Time now, Allocation& allocation) = 0;
  // The same, but a job that its reservation's end could kill goes elsewhere if it can.
  bool place_safely(const Request& request, Time now, Allocation& allocation) {
    if (request.access->reservations != 0 && request.reach == Reach::kOpenLoans) {
      Request safe = request;
      safe.reach = Reach::kOutlivingReservations;
      if (place(safe, now, allocation)) return true;
    }
    return place(request, now, allocation);
  }
  // The earliest start that delays no other hold; kNever if there is none before `give_up`. Holds nothing
  // yet.
  virtual Hold plan(const Request& request, Time now, Time give_up) = 0;
  // Whether the hold, which is in place, may be able to move forward now that the devices of `freed` are free
  // sooner.
  virtual bool may_advance(const Hold& hold, const Allocation& freed, Time now) const = 0;

  // Is given running jobs one by one, and says whether the request could fit without all of them.
  using VictimCounter = std::function<bool(const Allocation& victim)>;
  virtual VictimCounter victim_counter(const Request& request, Time now) const = 0;

  virtual int32_t zone_of(int32_t node) const = 0;

 protected:
  // So many nodes, or devices of a pool, can be had for so long.
  struct Offer {
    Time duration;
    int32_t count;
  };

  Machine(const Site& site, const Zones& zones, const Policy& policy)
      : zones_(zones), free_(site.devices), reserves_slots_(policy.backfill == Backfill::kReserve) {}

  // The longest that `count` of offers_ last.
  Time longest_offered(int32_t count) {
    std::ranges::sort(offers_, std::greater(), &Offer::duration);
    for (const Offer& offer : offers_) {
      count -= offer.count;
      if (count <= 0) return offer.duration;
    }
    return 0;
  }

  const Zones& zones_;
  std::vector<AvailabilityProfile> profiles_;
  std::vector<Offer> offers_;
  uint64_t changes_ = 0;
  int32_t free_;
  bool reserves_slots_;  // as in LSF: devices are held from the moment that they are free
};

std::unique_ptr<Machine> make_pool(const Site& site, const Zones& zones, const Policy& policy);
std::unique_ptr<Machine> make_nodes(const Site& site, const Zones& zones, const Policy& policy);

}  // namespace keel::sim
