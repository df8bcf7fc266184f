#include "simulate/schedule/racks.h"

#include <algorithm>
#include <set>

#include "base/units.h"

namespace keel::sim {

// Takes the emptiest racks whole, and the rest from the fullest rack that has room for it.
void keep_fewest_racks(std::vector<int32_t>& nodes, size_t count, int32_t nodes_per_rack) {
  std::vector<int32_t> room(std::ranges::max(nodes) / nodes_per_rack + 1);
  std::vector<int32_t> taken(room.size());
  for (const int32_t node : nodes) ++room[node / nodes_per_rack];
  for (auto left = static_cast<int32_t>(count); left > 0;) {
    const auto misfit = [&](int32_t free) { return free >= left ? std::pair(0, free) : std::pair(1, -free); };
    const auto rack = std::ranges::min_element(room, {}, misfit);
    left -= taken[rack - room.begin()] = std::min(left, *rack);
    *rack = 0;
  }
  size_t kept = 0;
  for (const int32_t node : nodes) {
    if (taken[node / nodes_per_rack]-- > 0) nodes[kept++] = node;
  }
  nodes.resize(kept);
}

bool spans_needless_racks(const Allocation& allocation, int32_t nodes_per_rack) {
  if (nodes_per_rack == 0 || allocation.size() < 2) return false;
  std::set<int32_t> racks;
  for (const NodeAllocation& part : allocation) racks.insert(part.node / nodes_per_rack);
  return std::ssize(racks) > ceil_div(std::ssize(allocation), nodes_per_rack);
}

}  // namespace keel::sim
