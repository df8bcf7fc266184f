// Rotary frequencies from config.json, in the spelling of transformers 4 or 5.
#pragma once

#include "model/config_reader.h"
#include "model/model_spec.h"

namespace keel {

inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";
inline constexpr const char* kOriginalContext = "original_max_position_embeddings";
inline constexpr const char* kRopeFraction = "partial_rotary_factor";
inline constexpr const char* kRopeGrowth = "llama_4_scaling_beta";

// The object with the settings, as transformers 5 puts it together from both spellings.
std::optional<ConfigReader> find_rope_parameters(const ConfigReader& config, const RopeKeys& keys,
                                                 bool is_sliding = false);

RopeSpec read_rope(const ConfigReader& config, int64_t head_dim, int64_t context, const RopeKeys& keys = {},
                   bool is_sliding = false);

}  // namespace keel
