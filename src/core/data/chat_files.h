// Gives a copy of a model's small files the tokens, the chat template and the stop ids that a recipe calls
// for.
#pragma once

#include <vector>

#include "core/base/path.h"
#include "core/recipe/recipe.h"
#include "core/text/tokenizer/tokenizer.h"

namespace keel {

// Whether the recipe adds tokens, chooses a template or has a source of dialogues.
bool needs_chat_files(const Recipe& recipe);

// Edits `folder`, a copy of the model's config.json and companion files, which is of no use after a refusal.
// A second call changes nothing, and neither does the first change a file that needs no change. It may add
// and remove companion files, and leaves config.json alone. Returns the ids of model.add_tokens in their
// order, those that the vocabulary had already included.
std::vector<TokenId> write_chat_files(const Recipe& recipe, const Path& folder);

}  // namespace keel
