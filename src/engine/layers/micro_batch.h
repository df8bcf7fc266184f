// The tokens that pass through the model together, packed with no padding.
#pragma once

#include <span>
#include <vector>

#include "data/sequence.h"
#include "engine/device/device.h"
#include "engine/layers/tensor_parallel.h"
#include "model/model_spec.h"

namespace keel {

// What each block's mixer keeps of the tokens generated so far.
struct DecodingCache {
  struct Block {
    Tensor rows;   // attention's keys and values, with room for more; or a convolution's last inputs
    Tensor state;  // of the delta rule
  };

  std::vector<Block> blocks;
  int64_t tokens = 0;
};

// What a micro-batch is made from. It may have no sequences.
struct MicroBatchInput {
  std::span<const Sequence> sequences;
  double loss_weight = 0;  // of each label
  // A token's dropout masks are keyed by the seed and by its place in the run, whatever the layout.
  double dropout_rate = 0;
  uint64_t seed = 0;
  int64_t first_index = 0;  // the number of the first sequence in the run

  // The rows of the micro-batch: at least one, and as many for each share of the split. The surplus have no
  // label.
  int64_t rows(const TensorParallel& split) const;
};

struct MicroBatch {
  MicroBatch(const MicroBatchInput& input, const ModelSpec& spec, const Device& device,
             const TensorParallel& split);

  // The mask for one place in the model.
  Dropout dropout(int64_t site) const;

  Tensor ids;                       // [tokens]
  Tensor positions;                 // [tokens]
  std::vector<Tensor> rope_tables;  // for each of the model's ropes, a row a token
  std::vector<int64_t> offsets;     // where each segment starts, and where the last ends
  Tensor labels;                    // only those that exist
  Tensor labelled_rows;             // whose they are; undefined if every token has one

  double loss_weight;
  double dropout_rate;
  Tensor dropout_keys;  // for this rank's rows of the residual stream
  Tensor adapter_keys;  // for all tokens; undefined unless an adapter's dropout applies
  // [tokens, width], with all tokens on every tensor rank. Layers write their columns of the first, and add
  // their terms to the second. Both are undefined for a model that has none, and the second in inference.
  Tensor side_stream, side_gradient;
  DecodingCache* cache = nullptr;
};

}  // namespace keel
