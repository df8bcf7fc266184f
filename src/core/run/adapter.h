// LoRA adapters as PEFT stores them.
#pragma once

#include "core/run/model_source.h"

namespace keel {

inline constexpr const char* kAdapterConfig = "adapter_config.json";

// Opens the adapter in `folder` and the model that it names as its base.
ModelSource open_peft_adapter(const Path& folder, ModelFiles files);
// The tensors that it stores, and those of `base` for the rest.
std::unique_ptr<WeightSource> open_peft_weights(const Path& folder, const ModelSpec& spec,
                                                std::shared_ptr<const WeightSource> base);

// Writes the adapter of `source`, which must have one, with the tokenizer and `card` as README.md. The folder
// takes the name `out` only when it is whole.
void export_adapter(const ModelSource& source, const Path& out, const std::string& card);

}  // namespace keel
