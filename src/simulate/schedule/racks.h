// Keeping a job's nodes together. Racks are numbered as the nodes are.
#pragma once

#include "simulate/schedule/simulate.h"

namespace keel::sim {

// Leaves `count` of the nodes.
void keep_fewest_racks(std::vector<int32_t>& nodes, size_t count, int32_t nodes_per_rack);
// Whether fewer racks could hold as many nodes. Never without racks.
bool spans_needless_racks(const Allocation& allocation, int32_t nodes_per_rack);

}  // namespace keel::sim
