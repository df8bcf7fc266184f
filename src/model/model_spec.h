// A decoder's shape and mathematics, the same for every family, as config.json describes them.
#pragma once

#include "base/json_fwd.h"
#include "base/path.h"
#include "model/block.h"

namespace keel {

// Rotary positions, with any scaling applied.
struct RopeSpec {
  std::vector<float> frequencies;  // radians a position, for each pair that is rotated
  double amplitude = 1;            // multiplies the cosines and sines
};

// The keys of config.json that hold RoPE's settings outside rope_parameters, and their defaults.
struct RopeKeys {
  std::string theta = "rope_theta";
  double default_theta = 10000;
  std::string fraction;  // of each head that is rotated; empty for a family that rotates all of it
  double default_fraction = 1;
};

// The names of a family's modules in Hugging Face files. Those within a block are in its spec.
struct HubNames {
  std::string prefix;  // of all but the head; a bare model is saved without it
  std::string embedding, positions, blocks, head;
  std::string stored_head;  // its name in the files, where that is not its module's
  bool transposed = false;  // a block's matrices are stored as [in, out]
};

// A matrix W that computes as W + scale * B * A, where A has `rank` rows.
struct LoraTarget {
  std::string module;  // Hugging Face's whole name of it
  int64_t rank = 0;
  double scale = 1;

  bool operator==(const LoraTarget&) const = default;
};

// With one of these, a model's own weights are frozen.
struct AdapterSpec {
  std::vector<LoraTarget> targets;
  std::vector<std::string> whole;  // modules that train in full all the same: embeddings, the head, norms
  std::vector<int64_t> tokens;     // whose rows of the embedding and the head train too; ascending
  double dropout = 0;              // of A's input

  const LoraTarget* find(const std::string& module) const;
  bool has_whole(const std::string& module) const;
};

struct ModelSpec {
  std::string family;  // model_type
  HubNames names;

  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t context = 0;
  std::vector<BlockSpec> blocks;
  NormSpec final_norm;
  bool tied = false;
  std::vector<RopeSpec> ropes;  // which its blocks refer to
  RopeKeys rope_keys;
  bool learned_positions = false;  // a table of `context` rows, added to the embedding

  double embedding_scale = 1;
  double logit_scale = 1;
  std::optional<int64_t> padding_id;  // looking this token up sends no gradient to the embedding

  double init_std = 0.02;
  double output_init_std = 0.02;  // for the matrices that end a residual branch

  std::optional<AdapterSpec> adapter;

  Dim vocabulary() const { return {vocab_size, Sharding::kVocabulary}; }
};

// Reads config.json in `folder`. Refuses a family or a setting that is not supported, by name.
ModelSpec load_model_spec(const Path& folder);
// The same for a config that was read from `file`.
ModelSpec parse_model_spec(const Json& config, const Path& file);

}  // namespace keel
