#include "engine/model/micro_batch.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/hash.h"

namespace keel {

Dropout MicroBatch::dropout(int64_t site) const {
  return {dropout_rate, dropout_keys, static_cast<uint32_t>(random_bits(0, site))};
}

MicroBatch pack_micro_batch(std::span<const Sequence> sequences, const ModelSpec& spec,
                            const Device& device) {
  const auto checked = [&](TokenId id) {
    if (id < 0 || id >= spec.vocab_size) {
      fail("the data has token {}, but the model has only {}; prepare it with this model's tokenizer", id,
           spec.vocab_size);
    }
    return id;
  };
  MicroBatch batch;
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> labels;
  std::vector<int64_t> labelled_rows;
  for (const Sequence& sequence : sequences) {
    for (int64_t i = 0; i < sequence.tokens; ++i) {
      if (i == 0 || sequence.position_ids[i] == 0) batch.offsets.push_back(std::ssize(ids));
      if (sequence.labels[i] != kNoLabel) {
        labels.push_back(checked(sequence.labels[i]));
        labelled_rows.push_back(std::ssize(ids));
      }
      ids.push_back(checked(sequence.input_ids[i]));
      positions.push_back(sequence.position_ids[i]);
    }
  }
  batch.offsets.push_back(std::ssize(ids));
  batch.ids = device.upload(ids);
  batch.positions = device.upload(positions);
  batch.labels = device.upload(labels);
  if (labels.size() != ids.size()) batch.labelled_rows = device.upload(labelled_rows);
  if (spec.rope) {
    const Tensor angles = batch.positions.to(at::kFloat).outer(device.upload(spec.rope->frequencies));
    batch.rotation = at::cat({angles.cos(), angles.sin()}, 1).mul_(spec.rope->amplitude);
  }
  return batch;
}

void add_dropout(MicroBatch& batch, std::span<const Sequence> sequences, int64_t first_index, double rate,
                 uint64_t seed, const Device& device) {
  if (rate == 0) return;
  const uint64_t run_key = hash64("dropout", seed);
  std::vector<int64_t> keys;
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    const uint64_t sequence_key = random_bits(run_key, first_index + i);
    for (int64_t token = 0; token < sequences[i].tokens; ++token) {
      keys.push_back(static_cast<int64_t>(random_bits(sequence_key, token) >> 32));
    }
  }
  batch.dropout_rate = rate;
  batch.dropout_keys = device.upload(keys);
}

int64_t count_labels(std::span<const Sequence> sequences) {
  int64_t count = 0;
  for (const Sequence& sequence : sequences)
    count += std::ssize(sequence.labels) - std::ranges::count(sequence.labels, kNoLabel);
  return count;
}

}  // namespace keel
