// What a user calls MODEL: a Hugging Face folder, a hub name, RUN@STEP, or a run, for its newest checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/base/json_fwd.h"
#include "core/hub/model_folder.h"
#include "core/recipe/recipe.h"
#include "core/run/run_record.h"
#include "core/weights/weight_source.h"

namespace keel {

struct ModelSource {
  Path folder;                          // has config.json and the tokenizer
  std::string commit;                   // the hub's; empty for any other model
  std::optional<Path> checkpoint;       // the weights are here, not in `folder`
  std::optional<uint64_t> random_seed;  // or they are random
};

// A folder or a run is relative to `base`.
ModelSource open_model(const std::string& name, ModelFiles files, const Path& base = ".",
                       const std::string& revision = {});
// The model that a recipe starts from, at the hub commit that its run has pinned. Once the run has a
// checkpoint, a model that is gone or on the hub is not needed: the run's own copy of its files stands in for
// it.
ModelSource open_recipe_model(const Recipe& recipe, ModelFiles files);

// What the recipe's run branches from, if its model is RUN@STEP. `source` is from open_recipe_model.
std::optional<ParentRecord> find_parent(const Recipe& recipe, const ModelSource& source);

// Checks all that can be known without reading the numbers.
std::unique_ptr<WeightSource> open_weights(const ModelSource& source, const ModelSpec& spec);
// Checks a checkpoint's weights against their checksums; other sources have none.
void verify_weights(const ModelSource& source, const ModelSpec& spec);
// The type that the model was published in.
DType source_dtype(const ModelSource& source, const ModelSpec& spec);

// For handing to a worker.
Json to_json(const ModelSource& source);
ModelSource model_source_from_json(const Json& value);

}  // namespace keel
