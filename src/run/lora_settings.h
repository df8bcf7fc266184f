// Between the few words in which people choose an adapter, and the list of its modules.
#pragma once

#include "base/json_fwd.h"
#include "model/model_spec.h"

namespace keel {

struct Recipe;

// The adapter that the recipe's [lora] asks for, on the model of `spec`, with `tokens` to train.
AdapterSpec choose_adapter(const Recipe& recipe, const ModelSpec& spec, const std::vector<int64_t>& tokens);
// Refuses what [lora] or `tokens` say otherwise than `adapter`, which the run goes on with.
void check_same_adapter(const Recipe& recipe, const ModelSpec& spec, const std::vector<int64_t>& tokens,
                        const AdapterSpec& adapter);

// The keys of PEFT's LoraConfig that describe spec.adapter.
Json peft_settings(const ModelSpec& spec);
// Adds those of a recipe, if there is an adapter, to the flat object of fixed_settings.
void add_fixed_lora_settings(const ModelSpec& spec, Json& settings);

}  // namespace keel
