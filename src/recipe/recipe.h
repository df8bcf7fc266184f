// A recipe file, checked and with its defaults filled in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "base/key_places.h"
#include "base/path.h"
#include "data/data_recipe.h"
#include "recipe/tables/job.h"
#include "recipe/tables/model.h"
#include "recipe/tables/optimizer.h"
#include "recipe/tables/outputs.h"
#include "recipe/tables/parallel.h"
#include "recipe/tables/recovery.h"
#include "recipe/tables/train.h"

namespace keel {

struct Recipe {
  Path file;  // absolute
  Path out;   // absolute
  uint64_t seed = 0;
  ModelRecipe model;
  std::optional<LoraRecipe> lora;
  DataRecipe data;
  TrainRecipe train;
  OptimizerRecipe optimizer;
  ParallelRecipe parallel;
  EvalRecipe eval;
  CheckpointRecipe checkpoint;
  RecoveryRecipe recovery;
  JobRecipe job;
  MonitorRecipe monitor;
  ExportRecipe exported;  // [export]

  KeyPlaces places;
  std::string place(const std::string& key) const { return places.of(key); }

  // What it was parsed from, from which a worker parses the same recipe.
  std::string text;
  std::vector<std::string> overrides;
};

// Each override is KEY=VALUE.
Recipe load_recipe(const Path& file, const std::vector<std::string>& overrides = {});
// The same for text that was read from `file`. Touches no file.
Recipe parse_recipe(const std::string& text, const Path& file,
                    const std::vector<std::string>& overrides = {});

// Every key that a recipe may have, dotted and sorted.
std::vector<std::string> recipe_keys();

// The settings that a resumed run must keep, as a flat object from dotted key to value with defaults filled
// in. It leaves out the model and the data's files, which are compared by content.
Json fixed_settings(const Recipe& recipe);

// What data/ needs to know of the recipe.
DataRequest data_request(const Recipe& recipe);

}  // namespace keel
