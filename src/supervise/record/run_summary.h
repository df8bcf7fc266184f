// What a run has come to, for people.
#pragma once

#include <optional>
#include <string>

#include "model/weights/dtype.h"
#include "run/run_folder.h"

namespace keel {

// Perplexity by source at the first validation and the last up to `step`, and the steps that were skipped,
// each with a blank line after it. The last figures are those of the run's export, if it was `exported`.
std::string run_summary(const RunFolder& run, int64_t step, std::optional<DType> exported);

}  // namespace keel
