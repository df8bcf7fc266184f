#include "simulate/schedule/machine.h"

namespace keel::sim {

bool Machine::has_room(const Allocation& allocation, Time now, Time until) const {
  return std::ranges::all_of(allocation, [&](const NodeAllocation& part) {
    return profiles_[part.node].lasts(part.devices, now) >= until;
  });
}

bool Machine::place_safely(const Request& request, Time now, Allocation& allocation) {
  if (request.access->reservations != 0 && request.reach == Reach::kOpenLoans) {
    Request safe = request;
    safe.reach = Reach::kOutlivingReservations;
    if (place(safe, now, allocation)) return true;
  }
  return place(request, now, allocation);
}

Time Machine::longest_offered(int32_t count) {
  std::ranges::sort(offers_, std::greater(), &Offer::duration);
  for (const Offer& offer : offers_) {
    count -= offer.count;
    if (count <= 0) return offer.duration;
  }
  return 0;
}

}  // namespace keel::sim
