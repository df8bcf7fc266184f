// What a run's own files say of its training.
#pragma once

#include "run/card/lineage.h"
#include "run/run_record.h"

namespace keel {

// The run up to `step`. Its mixture has only the sources' sizes.
LineageStage read_stage(const RunFolder& run, const RunRecord& record, int64_t step);

}  // namespace keel
