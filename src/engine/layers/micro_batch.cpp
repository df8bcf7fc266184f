#include "engine/layers/micro_batch.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/units.h"
#include "model/parameter_table.h"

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

Tensor rope_table(const RopeSpec& rope, const MicroBatch& batch, const std::vector<int64_t>& host_positions,
                  const Device& device) {
  Tensor frequencies = device.upload(rope.frequencies);
  if (!rope.long_frequencies.empty()) {
    std::vector<int64_t> lengths;  // of each token's segment, with any tokens in the cache
    for (const int64_t end : batch.segments.queries) lengths.resize(end, end == 0 ? 0 : host_positions[end - 1] + 1);
    const Tensor is_long = device.upload(lengths).unsqueeze(1) > rope.original_context;
    frequencies = device.upload(rope.long_frequencies).where(is_long, frequencies);
  }
  const Tensor positions = batch.positions.to(at::kFloat).unsqueeze(1);
  const Tensor angles = positions * frequencies;
  Tensor table = at::cat({angles.cos(), angles.sin()}, 1).mul_(rope.amplitude);
  if (rope.growth == 0) return table;
  return table.mul_(positions.div(rope.original_context, "floor").log1p_().mul_(rope.growth).add_(1));
}

void describe_sequences(const MicroBatchInput& input, const Device& device, MicroBatch& batch) {
  std::vector<int64_t> owners;
  std::vector<float> weights;
  for (const Sequence& sequence : input.sequences) {
    owners.insert(owners.end(), sequence.tokens, std::ssize(weights));
    const auto tokens = static_cast<float>(std::max<int64_t>(sequence.tokens, 1));
    weights.push_back(
        static_cast<float>(std::ssize(sequence.labels) - std::ranges::count(sequence.labels, kNoLabel)) /
        (tokens * tokens));
  }
  owners.resize(batch.ids.size(0), std::ssize(weights));
  weights.push_back(0);
  batch.sequence_of_row = device.upload(owners);
  batch.sequence_weights = device.upload(weights);
}

}  // namespace

Tensor DecodingCache::extend(int64_t block, const Tensor& keys_and_values) {
  const int64_t end = tokens + keys_and_values.size(0);
  Tensor& stored = blocks[block].rows;
  if (!stored.defined() || stored.size(0) < end) {
    const Tensor grown = keys_and_values.new_empty({2 * end, keys_and_values.size(1)});
    if (stored.defined()) grown.slice(0, 0, stored.size(0)).copy_(stored);
    stored = grown;
  }
  stored.slice(0, tokens, end).copy_(keys_and_values);
  return stored.slice(0, 0, end);
}

int64_t MicroBatchInput::rows(const TensorParallel& split) const {
  int64_t tokens = 0;
  for (const Sequence& sequence : sequences) tokens += sequence.tokens;
  return round_up(std::max<int64_t>(tokens, 1), split.cuts());
}

MicroBatch::MicroBatch(const MicroBatchInput& input, const ModelSpec& spec, const Device& device,
                       const TensorParallel& split)
    : loss_weight(input.loss_weight), dropout_rate(input.dropout_rate), tally(input.tally) {
  std::vector<int64_t> host_ids;
  std::vector<int64_t> host_positions;
  std::vector<int64_t> host_labels;
  std::vector<int64_t> host_rows;
  std::vector<int64_t> offsets;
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
  segments = {offsets};
  const auto upload_rows = [&](std::vector<int64_t> numbers) {
    numbers.resize(rows);
    return device.upload(numbers);
  };

  ids = upload_rows(std::move(host_ids));
  host_positions.resize(rows);
  positions = device.upload(host_positions);
  labels = device.upload(host_labels);
  if (std::ssize(host_rows) < rows) labelled_rows = device.upload(host_rows);
  if (dropout_rate > 0) dropout_keys = split.own_rows(upload_rows(token_keys(input)));
  const bool is_training = loss_weight > 0;
  if (is_training && spec.adapter && spec.adapter->dropout > 0) adapter_keys = upload_rows(token_keys(input));
  for (const RopeSpec& rope : spec.ropes)
    rope_tables.push_back(rope_table(rope, *this, host_positions, device));
  if (tally != nullptr) describe_sequences(input, device, *this);
  const TensorRank rank{split.group().size(), split.group().index()};
  if (const int64_t width = side_stream_start(spec, rank, std::ssize(spec.blocks)); width > 0) {
    side_stream = at::zeros({rows, width}, device.compute());
    if (is_training) side_gradient = at::zeros({rows, width}, device.compute());
  }
}

Dropout MicroBatch::dropout(int64_t site) const {
  return {dropout_rate, dropout_keys, static_cast<uint32_t>(random_bits(0, site))};
}

}  // namespace keel
