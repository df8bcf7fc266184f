// Finds the sequence length that holds a recipe's dialogues, for `keel init`.
#pragma once

#include "recipe/starter.h"

namespace keel {

struct Recipe;

// Reads at most some tens of megabytes. Data or a model that is not at hand is no error: the reason says what
// was done instead.
ChosenLength fit_dialogues(const Recipe& recipe);

}  // namespace keel
