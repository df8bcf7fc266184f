// A model's config.json and tokenizer, as a recipe or an adapter changes them.
#pragma once

#include <functional>

#include "base/json_fwd.h"
#include "base/path.h"

namespace keel {

struct RopeRecipe;

// Lets `edit` change a copy of the files in `folder`, and the config that is written there afterwards.
// Returns a folder within `cache` that is named by its content, or `folder` itself if nothing changed.
Path edit_model_files(const Path& folder, const Path& cache,
                      const std::function<void(const Path& copy, Json& config)>& edit);

// Replaces any scaling that the model has, and lengthens its context.
void scale_rope(const RopeRecipe& rope, const Path& copy, Json& config);

}  // namespace keel
