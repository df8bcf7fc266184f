// How often each training set takes a turn, and for how long.
#pragma once

#include <vector>

#include "data/data_position.h"
#include "data/prepared_data.h"

namespace keel {

// Where the recipe's run starts, and where it ends. A set with the sequences of one in `earlier` goes on
// where that stands, and any other starts at its beginning. Given its own result, it gives that again.
// Refuses a run that has nothing left to train on.
DataPosition plan_mixture(const DataRequest& request, std::vector<DocumentSet> sets,
                          const DataPosition& earlier = {});

}  // namespace keel
