// What a run's own files say of its training.
#pragma once

#include "run/card/lineage.h"
#include "run/run_record.h"

namespace keel {

// The last part of a path, which says nothing of where it lies.
std::string bare_name(const Path& path);

// The run up to `step`. Its mixture has only the sources' sizes.
Stage read_stage(const RunFolder& run, const RunRecord& record, int64_t step);

}  // namespace keel
