// How tensor and expert parallelism split the dimensions of parameters.
#pragma once

#include "base/range.h"

namespace keel {

// What a dimension runs over, which says how it is split.
enum class Sharding : uint8_t {
  kWhole,
  kOneHead,  // whole too, but each rank applies it to its own heads or features
  kQueryHeads,
  kKeyValueHeads,  // replicated where there are more ranks than heads
  kFeatures,       // split anywhere
  kVocabulary,
  kLoraRank,  // whole, but each rank applies it to its own share of the matrix that it adapts
  kTokens,    // an adapter's tokens, each with its share of the vocabulary
  kExperts,   // whole experts, shared out over the expert group and then over the tensor group
};

struct Dim {
  int64_t size = 0;
  Sharding sharding = Sharding::kWhole;
  int64_t head_dim = 1;  // for a dimension that runs over heads, or experts

  int64_t heads() const { return size / head_dim; }
};

// One rank of a tensor group, and of an expert group.
struct TensorRank {
  int64_t size = 1;
  int64_t index = 0;
  // Large dimensions are cut at multiples of 64, where matrix multiplications are fastest.
  bool aligns = true;
  int64_t expert_size = 1;
  int64_t expert_index = 0;

  // Shares may differ in size, so nothing is padded. kTokens counts as whole here.
  Range share(const Dim& dim) const;
  // How many neighbouring ranks have the same share.
  int64_t copies(const Dim& dim) const;
};

}  // namespace keel
