// Rotary frequencies from config.json, in the spelling of transformers 4 or 5.
#pragma once

#include "model/config_reader.h"
#include "model/model_spec.h"

namespace keel {

RopeSpec read_rope(const ConfigReader& config, int64_t head_dim, int64_t context, const RopeKeys& keys = {});

// Rewrites the rotary settings of a supported `config` so that transformers 4 and 5 read the same from it.
// Version 4 ignores rope_parameters without a word.
void spell_rope_for_both_versions(Json& config, const RopeKeys& keys);

}  // namespace keel
