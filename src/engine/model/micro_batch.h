// The tokens that pass through the model together, packed with no padding.
#pragma once

#include <span>
#include <vector>

#include "core/data/sequence.h"
#include "engine/device/device.h"

namespace keel {

// Each block's keys and values for the tokens generated so far.
struct KeyValueCache {
  std::vector<Tensor> blocks;  // [capacity, 2 * kv_heads * head_dim]
  int64_t tokens = 0;
};

struct MicroBatch {
  Tensor ids;                    // [tokens]
  Tensor positions;              // [tokens]
  Tensor rotation;               // [tokens, head_dim], for a model with rotary positions
  std::vector<int64_t> offsets;  // where each stretch starts, and where the last ends
  Tensor labels;                 // only those that exist
  Tensor labelled_rows;          // whose they are; undefined if every token has one

  double loss_weight = 0;  // of each label in the step's loss
  double dropout_rate = 0;
  Tensor dropout_keys;
  KeyValueCache* cache = nullptr;

  // The mask for one place in the model.
  Dropout dropout(int64_t site) const;
};

// The sequences must have a token among them.
MicroBatch pack_micro_batch(std::span<const Sequence> sequences, const ModelSpec& spec, const Device& device);
// Keys each token's masks by the seed and by its place in the run, whatever the micro-batch. `first_index` is
// the number of the first sequence.
void add_dropout(MicroBatch& batch, std::span<const Sequence> sequences, int64_t first_index, double rate,
                 uint64_t seed, const Device& device);
int64_t count_labels(std::span<const Sequence> sequences);

}  // namespace keel
