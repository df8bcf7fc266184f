// LoRA adapters as PEFT stores them.
#pragma once

#include "model/hub/needed_files.h"
#include "run/model_source.h"

namespace keel {

// Opens the adapter in `place` and the model that it names as its base. Refuses a folder that also has a
// whole model, unless every loader would take the same weights.
ModelSource open_peft_adapter(const ModelFolder& place, ModelFiles files);
// The tensors that it stores, and those of `base` for the rest.
std::unique_ptr<WeightSource> open_peft_weights(const Path& folder, const ModelSpec& spec,
                                                const SharedWeights& base);

// Writes the adapter of `source`, which must have one, with the tokenizer and `card` as README.md. The folder
// takes the name `out` only when it is whole.
void export_adapter(const ModelSource& source, const Path& out, const std::string& card);

}  // namespace keel
