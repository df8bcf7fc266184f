#include "engine/layers/micro_batch.h"

#include <ATen/ops/cat.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"

namespace keel {
namespace {

std::vector<int64_t> token_keys(const MicroBatchInput& input) {
  const uint64_t run_key = hash64("dropout", input.seed);
  std::vector<int64_t> keys;
  for (int64_t i = 0; i < std::ssize(input.sequences); ++i) {
    const uint64_t sequence_key = random_bits(run_key, input.first_index + i);
    for (int64_t token = 0; token < input.sequences[i].tokens; ++token) {
      keys.push_back(static_cast<int64_t>(random_bits(sequence_key, token) >> 32));
    }
  }
  return keys;
}

TokenId checked(TokenId id, const ModelSpec& spec) {
  if (id < 0 || id >= spec.vocab_size) {
    fail("the data has token {}, but the model has only {}; prepare it with this model's tokenizer", id,
         spec.vocab_size);
  }
  return id;
}

}  // namespace

int64_t MicroBatchInput::rows(const TensorParallel& split) const {
  int64_t tokens = 0;
  for (const Sequence& sequence : sequences) tokens += sequence.tokens;
  return round_up(std::max<int64_t>(tokens, 1), split.cuts());
}

MicroBatch::MicroBatch(const MicroBatchInput& input, const ModelSpec& spec, const Device& device,
                       const TensorParallel& split)
    : loss_weight(input.loss_weight), dropout_rate(input.dropout_rate) {
  std::vector<int64_t> host_ids;
  std::vector<int64_t> host_positions;
  std::vector<int64_t> host_labels;
  std::vector<int64_t> host_rows;
  for (const Sequence& sequence : input.sequences) {
    for (int64_t i = 0; i < sequence.tokens; ++i) {
      if (i == 0 || sequence.position_ids[i] == 0) offsets.push_back(std::ssize(host_ids));
      if (sequence.labels[i] != kNoLabel) {
        host_labels.push_back(checked(sequence.labels[i], spec));
        host_rows.push_back(std::ssize(host_ids));
      }
      host_ids.push_back(checked(sequence.input_ids[i], spec));
      host_positions.push_back(sequence.position_ids[i]);
    }
  }
  const int64_t rows = input.rows(split);
  if (rows > std::ssize(host_ids)) offsets.push_back(std::ssize(host_ids));
  offsets.push_back(rows);
  const auto upload_rows = [&](std::vector<int64_t> numbers) {
    numbers.resize(rows);
    return device.upload(numbers);
  };

  ids = upload_rows(std::move(host_ids));
  positions = upload_rows(std::move(host_positions));
  labels = device.upload(host_labels);
  if (std::ssize(host_rows) < rows) labelled_rows = device.upload(host_rows);
  if (dropout_rate > 0) dropout_keys = split.own_rows(upload_rows(token_keys(input)));
  const bool is_training = loss_weight > 0;
  if (is_training && spec.adapter && spec.adapter->dropout > 0) adapter_keys = upload_rows(token_keys(input));
  for (const RopeSpec& rope : spec.ropes) {
    const Tensor angles = positions.to(at::kFloat).outer(device.upload(rope.frequencies));
    rope_tables.push_back(at::cat({angles.cos(), angles.sin()}, 1).mul_(rope.amplitude));
  }
}

Dropout MicroBatch::dropout(int64_t site) const {
  return {dropout_rate, dropout_keys, static_cast<uint32_t>(random_bits(0, site))};
}

}  // namespace keel
