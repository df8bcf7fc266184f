// Version 1 of run.json has no position for each source. It follows from the run's settings.
#pragma once

#include "data/data_position.h"
#include "data/prepared_data.h"
#include "run/run_record.h"

namespace keel {

// `at_hand` may have some of the run's sets, and so tell how many sequences its dialogues were packed into.
DataPosition version1_start(const RunFolder& run, const RunRecord& record,
                            const std::vector<DocumentSet>& at_hand);

}  // namespace keel
