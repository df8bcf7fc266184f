// Which of llama.cpp's architectures runs a family, and what that architecture can and cannot be told.
#pragma once

#include <optional>
#include <string_view>

#include "model/model_spec.h"

namespace keel::gguf {

struct Dialect {
  std::string_view name;
  Activation activation = Activation::kSilu;
  bool pairs_neighbours = false;   // it rotates neighbouring rows, where transformers pairs a head's halves
  bool fuses = false;              // queries, keys and values are one tensor, and so are gate and up
  bool has_biases = false;         // that a config can turn on
  bool needs_head = false;         // it cannot tie one to the embedding
  bool splits_hidden = false;      // the heads together must be as wide as the hidden size
  bool has_windows = false;        // the layers with one have an unscaled RoPE of their own
  bool has_rope_table = false;     // of a divisor for each frequency
  bool has_longrope = false;       // two such tables
  bool scales_by_weights = false;  // the queries' weights must carry the scores' scale and RoPE's amplitude
};

struct Rotary;

// Refuses, by its key in `config_file`, a setting that the architecture cannot follow.
const Dialect& choose_dialect(const ModelSpec& spec, const Rotary& rotary, const Path& config_file);

// Null for a delta net.
inline const AttentionSpec* attention_in(const BlockSpec& block) {
  return std::get_if<AttentionSpec>(&block.mixer.sublayer);
}
// Whether the block has the RoPE of the layers with a window.
inline bool is_sliding(const BlockSpec& block) {
  return attention_in(block) != nullptr && block.attention().rope == 1;
}
// That of the first layer of the type full_attention, which every model with a dialect has.
const AttentionSpec& main_attention(const ModelSpec& spec);
// The n for which each nth layer, and no other, is of the type full_attention.
std::optional<int64_t> full_attention_period(const ModelSpec& spec);

}  // namespace keel::gguf
