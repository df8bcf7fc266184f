// Whether a model can do what is asked of it here, found out before any work starts.
#pragma once

#include <string>

#include "core/run/model_source.h"
#include "core/text/tokenizer/tokenizer.h"

namespace keel {

// What a worker takes beside its tensors.
inline constexpr int64_t kWorkerOverheadBytes = int64_t{300} << 20;

// Refuses a tokenizer with ids beyond the embedding.
void check_vocabulary(const ModelSource& source, const ModelSpec& spec, const Tokenizer& tokenizer);
// Refuses a length beyond a table of positions, and warns of one beyond what rotary positions were trained
// for. `setting` names the place and the key.
void check_length(const ModelSpec& spec, int64_t tokens, const std::string& setting);
// Refuses a model whose weights alone do not fit this machine's memory.
void check_inference_memory(const ModelSpec& spec, Precision precision);

}  // namespace keel
