// Shards that a user brings: Keel's own or another tool's. They are checked and used where they lie.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/vocabulary.h"

namespace keel {

// What a list of names, folders and globs stands for. One of the two is empty.
struct SourceFiles {
  std::vector<Path> text;
  std::vector<Path> shards;  // prefixes
};
SourceFiles find_source_files(const std::vector<std::string>& patterns, const Path& base);

// Refuses shards that are damaged, belong to another tokenizer or template, or do not hold what `options` ask
// for: dialogues or text. Large ones without records are only sampled, unless `need_records`; records that
// have to be made are kept in `cache`.
std::vector<DatasetShard> check_shards(const std::vector<Path>& prefixes, const CorpusOptions& options,
                                       const DataTokenizer& vocabulary, bool need_records, const Path& cache,
                                       int64_t threads);

}  // namespace keel
