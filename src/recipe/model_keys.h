// A recipe's [model] and [lora] tables.
#pragma once

#include "recipe/recipe.h"

namespace keel {

class TableReader;

ModelRecipe read_model(const TableReader& table);
// Empty if `root` has no [lora].
std::optional<LoraRecipe> read_lora(const TableReader& root);
// Adds the model's part of fixed_settings to the flat object `settings`.
void add_fixed_model_settings(const ModelRecipe& model, Json& settings);

}  // namespace keel
