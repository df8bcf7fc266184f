// Why a layout does not fit, and what to change when none does.
#pragma once

#include <string>

#include "plan/search.h"

namespace keel {

// "needs 97.1 GiB of 80.0 on pipeline rank 0: 52.3 for activations, 24.0 for optimizer, ...".
std::string describe_memory(const Platform& platform, const Candidate& candidate);

// As rank_layouts, but if no layout fits, it refuses with the closest one and the changes that would help.
// Each of those has been tried.
std::vector<Candidate> rank_or_advise(const Platform& platform, const PlanRequest& request);

}  // namespace keel
