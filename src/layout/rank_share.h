// Which layers, and which rows and columns of their parameters, one rank holds.
#pragma once

#include <vector>

#include "layout/mesh.h"
#include "model/parameter_table.h"
#include "model/weights/safetensors.h"

namespace keel {

// The ranks that hold copies of some numbers, apart from the data axis, and so must agree on their gradient.
enum class Copies : uint8_t {
  kNone,
  kTensorSum,     // the tensor group, each rank with a part of the gradient
  kTensorMean,    // the tensor group, each with all of it; averaging keeps them from ever drifting apart
  kKeyValueHead,  // the tensor ranks that share a key-value head
  kTied,          // the first and the last stage, for tied embeddings
};

// A box of a part, and where it lies among a local parameter's rows.
struct LocalPart {
  Part part;
  Box box;
  int64_t first_row = 0;
  Copies copies = Copies::kNone;
  bool is_first_copy = true;  // the one that is saved, and counted in the gradient's norm
};

struct LocalParameter {
  std::string name;
  int64_t layer = 0;
  bool is_matrix = false;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<LocalPart> parts;
  bool frozen = false;
  // Its ZeRO stage. Vectors and adapters stay at 1 or below: they are too small to be worth gathering. A
  // frozen one has only values to shard, so it is at 3 or 0.
  int64_t zero = 0;
  // Each data rank owns this many rows; the last ranks' may be padding.
  int64_t owned_rows = 0;
  int64_t first_owned_row = 0;
  int64_t padded_rows = 0;

  // The owned rows, without padding.
  std::vector<LocalPart> owned_parts() const;
  // How many numbers stay in memory, of something that ZeRO shards from `stage` on.
  int64_t held_size(int64_t stage) const;
};

// The ZeRO stages from which each thing is sharded.
inline constexpr int64_t kShardsOptimizer = 1;
inline constexpr int64_t kShardsGradients = 2;
inline constexpr int64_t kShardsValues = 3;

struct RankShare {
  RankShare(const ModelSpec& spec, const Mesh& mesh);

  Range heads, kv_heads, mlp, vocabulary;
  Range tokens;               // of an adapter's
  int64_t key_value_copies;   // how many tensor ranks hold each key-value head
  std::vector<Range> stages;  // the layers of every stage, this rank's or not
  std::vector<LocalParameter> parameters;
  // For each layer, the indices of the parameters that it computes with; none for another rank's.
  std::vector<std::vector<size_t>> used_by;
};

// Cuts the layers into the mesh's stages so that the costliest rank, the head's included, has as little as
// possible.
std::vector<Range> balance_stages(const ModelSpec& spec, const Mesh& mesh);

}  // namespace keel
