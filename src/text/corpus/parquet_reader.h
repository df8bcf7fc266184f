// Reads a Parquet file through the module beside the program.
#pragma once

#include <memory>

#include "text/corpus/record_sink.h"

namespace keel {

// Refuses if this Keel was built without Parquet.
std::unique_ptr<CorpusReader> open_parquet(std::shared_ptr<Reading> reading, CorpusLimits limits);

}  // namespace keel
