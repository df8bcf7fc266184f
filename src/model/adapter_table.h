// What a LoRA adapter makes of the parameter table. For a matrix NAME.weight with a part PART.weight:
//   NAME.lora_a   [ranks, in]: each targeted module's A, one below the other
//   PART.lora_b   [out, rank]: the B of the module that begins with that part
//   NAME.tokens   [tokens, hidden]: rows that stand in for those of the embedding or the head
// For a stack of experts, both have every expert's in turn.
#pragma once

#include <map>

#include "model/parameter_table.h"

namespace keel {

// What PEFT puts before a model's own names.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr std::string_view kPeftA = ".lora_A.weight";
inline constexpr std::string_view kPeftB = ".lora_B.weight";
inline constexpr std::string_view kPeftTokens = ".token_adapter.trainable_tokens_delta";

// "blocks.3.qkv" for "blocks.3.qkv.weight".
inline std::string stem_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// Freezes `plain`, rows of the model alone, and adds the parameters of spec.adapter.
std::vector<Parameter> with_adapter(const ModelSpec& spec, std::vector<Parameter> plain);

// Hugging Face's names of the modules that can be targeted, a tied head's included, and of those that can
// train in full.
std::vector<std::string> linear_modules(const ModelSpec& spec);
std::vector<std::string> savable_modules(const ModelSpec& spec);
// Those of the first that PEFT knows as parameters and not as linear layers, with its names of them: the
// stacks of experts, and the routers.
std::map<std::string, std::string> parameter_modules(const ModelSpec& spec);
inline std::string embedding_module(const ModelSpec& spec) {
  return spec.names.prefix + spec.names.embedding;
}

// Whether the adapter changes the head or the embedding alone, so that they can no longer be one matrix.
bool needs_own_head(const AdapterSpec& adapter, const ModelSpec& spec);

// The same model without its adapter.
ModelSpec without_adapter(ModelSpec spec);

}  // namespace keel
