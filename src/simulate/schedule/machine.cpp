#include "simulate/schedule/machine.h"

namespace keel::sim {

bool Machine::has_room(const Pieces& pieces, Time now, Time until) const {
  return std::ranges::all_of(
      pieces, [&](const Piece& piece) { return lines_[piece.node].lasts(piece.devices, now) >= until; });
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
