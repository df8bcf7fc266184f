// What one rank holds of a model, and which other ranks hold the same.
#pragma once

#include <string>
#include <vector>

#include "layout/mesh.h"
#include "model/parameter_table.h"
#include "model/weights/safetensors.h"

namespace keel {

// A box of a part, and where it lies among a local parameter's rows.
struct LocalPart {
  Part part;
  Box box;
  int64_t first_row = 0;
  // The ranks that hold the same box within one replica of the model, and so must agree on its gradient.
  MeshGroup copies;
  // Each of them has all of the gradient, and not a term. Averaging keeps them from ever drifting apart.
  bool averages = false;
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
  bool is_fp32 = false;  // in any precision

  // The ranks that train the same numbers on other tokens, and so sum its gradient. They do it first among
  // those that ZeRO shards it over, and then among those that hold the same shard.
  MeshGroup replicas, shards, shard_replicas;
  // Its ZeRO stage. Vectors and adapters stay at 1 or below: they are too small to be worth gathering. A
  // frozen one has only values to shard, so it is at 3 or 0.
  int64_t zero = 0;
  // Each shard has this many rows; the last ones' may be padding.
  int64_t owned_rows = 0;
  int64_t first_owned_row = 0;
  int64_t padded_rows = 0;
  // Those that layers see. Rows of zeros fill a vocabulary up to the length that fast kernels need.
  int64_t aligned_rows = 0;
  // This rank's share of the owned rows, among the shard's replicas: it saves them, and counts them in the
  // gradient's norm.
  Range saved_rows;

  // Without padding.
  std::vector<LocalPart> owned_parts() const { return parts_within({first_owned_row, owned_rows}); }
  std::vector<LocalPart> parts_within(Range some_rows) const;
  // How many numbers stay in memory, of something that ZeRO shards from `stage` on.
  int64_t held_size(int64_t stage) const;
};

// The ZeRO stages from which each thing is sharded.
inline constexpr int64_t kShardsOptimizer = 1;
inline constexpr int64_t kShardsGradients = 2;
inline constexpr int64_t kShardsValues = 3;

// A row of logits is a whole number of 16-byte accesses in bf16.
inline constexpr int64_t kVocabularyAlignment = 8;

inline TensorRank tensor_rank(const Mesh& mesh) {
  return {mesh.size(Axis::kTensor), mesh.index(Axis::kTensor), true, mesh.layout().expert,
          mesh.index(mesh.expert_group())};
}

// What a layer computes with on the mesh's rank, if that holds it. Without a pipeline a tied head borrows the
// embedding's, which keep their own layer.
std::vector<LocalParameter> local_parameters(const ModelSpec& spec, const Mesh& mesh, int64_t layer);
// The groups of shards, their replicas and copies that any rank's parameters name. All ranks get the same.
std::set<MeshGroup> parameter_groups(const ModelSpec& spec, const Mesh& mesh);

struct RankShare {
  RankShare(const ModelSpec& spec, const Mesh& mesh);

  Range vocabulary;
  Range tokens;               // of an adapter's
  std::vector<Range> stages;  // the layers of every stage, this rank's or not
  std::vector<LocalParameter> parameters;
  // For each layer, the indices of the parameters that it computes with; none for another rank's.
  std::vector<std::vector<size_t>> used_by;
};

// Cuts the layers into the mesh's stages so that the costliest rank, the head's included, has as little as
// possible.
std::vector<Range> balance_stages(const ModelSpec& spec, const Mesh& mesh);

}  // namespace keel
