// The tokens of a run that began under version 1 of the readers, which took special tokens' strings for those
// tokens and guessed encodings. The run goes on with the same batches: from the shards that it left in the
// cache, or from its text with the keys that give the same.
#pragma once

#include <vector>

#include "data/file_group.h"
#include "data/vocabulary.h"

namespace keel {

// The EOS that it took whatever the recipe said, as data.eos would name it; empty if the model names none.
std::optional<std::string> version1_eos(const Path& model_folder);

// The identified `group` with the key of its shard; or if that is gone, as groups of one encoding each.
// With `has_stale_eos` its text cannot be read again, and a shard that is gone is refused.
std::vector<FileGroup> version1_groups(FileGroup group, const DataTokenizer& vocabulary, const Path& cache,
                                       bool has_stale_eos);

}  // namespace keel
