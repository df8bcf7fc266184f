// Divides the documents of datasets into training and validation sets, once for each content and rule.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset.h"
#include "data/prepared_data.h"
#include "data/vocabulary.h"

namespace keel {

// What became of one dataset. No set is empty.
struct Partition {
  std::vector<DocumentSet> training;
  std::vector<DocumentSet> validation;
  int64_t empty = 0;
  int64_t duplicates = 0;
  int64_t held_elsewhere = 0;  // left out of training because another dataset holds a copy out
  int64_t eos_added = 0;
  int64_t truncated = 0;         // dialogues for training that are longer than a sequence
  int64_t nothing_to_learn = 0;  // those of them that are left out, as no label is left
};

// One result a dataset. They are kept under `cache`, which processes may share.
std::vector<Partition> partition_datasets(const std::vector<Dataset>& datasets,
                                          const DataTokenizer& vocabulary, const Path& cache,
                                          int64_t threads);

}  // namespace keel
