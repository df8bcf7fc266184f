// Changes to the config.json of a supported model. `spec` is what the config said before.
#pragma once

#include "model/model_spec.h"

namespace keel {

// The object that describes the text model, which is all of the config unless it wraps one.
Json& text_config(Json& config);
// The config of the text model alone.
Json unwrapped_config(const Json& config, const ModelSpec& spec, const Path& file);

void set_vocab_size(Json& config, const ModelSpec& spec, int64_t size);
void set_tied(Json& config, bool tied);

// Rewrites the rotary settings so that transformers 4 and 5 read the same from them. Version 4 ignores
// rope_parameters without a word.
void spell_rope_for_both_versions(Json& config, const RopeKeys& keys);
// Gives the layers without a window `scaling`, which is null for none, and any new `theta`.
void set_rope(Json& config, const ModelSpec& spec, Json scaling, std::optional<double> theta);
// So that a mixture of experts loads in both versions, without its maker's own code.
void spell_experts_for_transformers(Json& config, const ModelSpec& spec);

}  // namespace keel
