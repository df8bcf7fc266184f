// Finds the records of held-out dialogues in their files again.
#pragma once

#include <cstdint>
#include <vector>

#include "data/set_writers.h"

namespace keel {

// Records with nothing to learn are not in a shard, so a dialogue is known by its hashes and not by its
// number.
struct HeldDialogue {
  uint64_t text_hash = 0;
  uint64_t overlap_hash = 0;
  ValidationWriter* writer = nullptr;
};

// Gives each of `dialogues`, which are in order, its record in the layout of messages.
void copy_original_dialogues(const FileGroup& group, const std::vector<HeldDialogue>& dialogues,
                             const Vocabulary& vocabulary, int64_t threads);

}  // namespace keel
