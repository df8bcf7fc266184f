// Exact deduplication of any number of documents, with a bit of memory for each.
#pragma once

#include <cstdint>
#include <vector>

#include "base/path.h"

namespace keel {

// For each DocumentRecord in the files, whether an earlier one has the same text. More than
// `bucket_documents` are first sorted into files in `scratch`, which the caller has to itself.
std::vector<bool> find_duplicates(const std::vector<Path>& record_files, const Path& scratch,
                                  int64_t bucket_documents = 1'500'000);

}  // namespace keel
