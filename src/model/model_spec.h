// A decoder's shape and mathematics, the same for every family, as config.json describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel {

enum class NormKind : uint8_t { kRms, kLayer };
enum class Activation : uint8_t { kSilu, kGeluTanh, kGelu, kRelu };

// Rotary positions, with any scaling applied.
struct RopeSpec {
  std::vector<float> frequencies;  // radians a position, for each of head_dim / 2 pairs
  double amplitude = 1;            // multiplies the cosines and sines
};

// What can differ between blocks.
struct BlockSpec {
  int64_t window = 0;          // how many positions a query sees, itself included; 0 for all
  double attention_scale = 1;  // multiplies the scores
};

// The names of a family's modules in Hugging Face files, without ".weight" or ".bias".
struct HubNames {
  std::string prefix;  // of all but the head; a bare model is saved without it
  std::string embedding, positions, blocks, final_norm, head;
  // Within a block. Where query, key and value are equal they name one tensor that holds all three.
  std::string attention_norm, query, key, value, query_norm, key_norm, out, mlp_norm, gate, up, down;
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
  int64_t mlp_size = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t context = 0;
  std::vector<BlockSpec> blocks;

  NormKind norm = NormKind::kRms;
  double norm_eps = 0;
  Activation activation = Activation::kSilu;
  bool gated = true;
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool tied = false;
  std::optional<RopeSpec> rope;  // without it, positions are a learned table of `context` rows

  double embedding_scale = 1;
  double residual_scale = 1;
  double logit_scale = 1;
  std::optional<int64_t> padding_id;  // looking this token up sends no gradient to the embedding

  double init_std = 0.02;
  double branch_init_std = 0.02;  // for the matrices that end a residual branch

  std::optional<AdapterSpec> adapter;
};

// Reads config.json in `folder`. Refuses a family or a setting that is not supported, by name.
ModelSpec load_model_spec(const Path& folder);
// The same for a config that was read from `file`.
ModelSpec parse_model_spec(const Json& config, const Path& file);

}  // namespace keel
