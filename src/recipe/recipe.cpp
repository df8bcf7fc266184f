#include "recipe/recipe.h"

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "recipe/tables/readers.h"

namespace keel {
namespace {

// `out` is left as written.
Recipe read_recipe(const TableReader& root) {
  Recipe recipe;
  root.require("out", "\"runs/first\"");
  recipe.out = root.path("out").value_or("");
  recipe.seed = root.integer("seed", 0).value_or(0);
  recipe.model = read_model(root.table("model"));
  recipe.lora = read_lora(root);
  recipe.data = read_data(root.table("data"));
  recipe.train = read_train(root.table("train"));
  recipe.optimizer = read_optimizer(root.table("optimizer"));
  recipe.parallel = read_parallel(root.table("parallel"));
  recipe.eval = read_eval(root.table("eval"));
  recipe.checkpoint = read_checkpoint(root.table("checkpoint"));
  recipe.recovery = read_recovery(root.table("recovery"));
  recipe.job = read_job(root.table("job"));
  recipe.monitor = read_monitor(root.table("monitor"));
  recipe.exported = read_export(root.table("export"));
  return recipe;
}

// A source's keys are found under both its index and its name.
void collect_places(const Setting& table, const std::string& prefix,
                    std::map<std::string, std::string>& places) {
  for (const Setting& item : table.items) {
    const std::string key = prefix + item.key;
    places[key] = item.place;
    if (item.kind == Setting::Kind::kTable) collect_places(item, key + '.', places);
    for (size_t i = 0; item.kind == Setting::Kind::kList && i < item.items.size(); ++i) {
      const Setting& entry = item.items[i];
      const Setting* name = entry.find("name");
      if (entry.kind != Setting::Kind::kTable) continue;
      for (const std::string& label : {std::to_string(i), name == nullptr ? std::to_string(i) : name->text}) {
        places[fmt::format("{}.{}", key, label)] = entry.place;
        collect_places(entry, fmt::format("{}.{}.", key, label), places);
      }
    }
  }
}

KeySet known_keys() {
  KeySet keys;
  read_recipe(TableReader(keys));
  return keys;
}

}  // namespace

Recipe load_recipe(const Path& file, const std::vector<std::string>& overrides) {
  return parse_recipe(read_file(file, kMaxRecipeBytes), file, overrides);
}

Recipe parse_recipe(const std::string& text, const Path& file, const std::vector<std::string>& overrides) {
  const std::string file_name = file.filename();
  std::string decoded = decode_recipe(text, file_name);
  Setting root = parse_toml(decoded, file_name);
  for (const std::string& assignment : overrides) apply_override(root, assignment);
  refuse_unknown_keys(root, known_keys());

  Recipe recipe = read_recipe(TableReader(root));
  recipe.file = fs::absolute(file);
  Path out;
  for (const Path& part : recipe.file.parent_path() / recipe.out) {
    // Dropping "a/.." would be wrong where a is a link.
    std::error_code missing;
    if (part == ".." && out.filename() != ".." && fs::is_directory(fs::symlink_status(out, missing))) {
      out = out.parent_path();
    } else if (!part.empty() && part != ".") {
      out /= part;
    }
  }
  recipe.out = std::move(out);
  recipe.text = std::move(decoded);
  recipe.overrides = overrides;
  recipe.places.file_name = file_name;
  collect_places(root, "", recipe.places.by_key);
  return recipe;
}

std::vector<std::string> recipe_keys() {
  const KeySet keys = known_keys();
  return {keys.begin(), keys.end()};
}

Json fixed_settings(const Recipe& recipe) {
  Json settings = Json::object();
  settings["seed"] = recipe.seed;
  add_fixed_settings(recipe.model, settings);
  add_fixed_settings(recipe.data, settings);
  add_fixed_settings(recipe.train, settings);
  add_fixed_settings(recipe.optimizer, settings);
  return settings;
}

DataRequest data_request(const Recipe& recipe) {
  const TrainRecipe& train = recipe.train;
  return {.data = recipe.data,
          .length = {train.steps, train.epochs, train.tokens, train.global_batch},
          .seed = recipe.seed,
          .threads = train.threads,
          .model = recipe.model.from,
          .add_tokens = recipe.model.add_tokens,
          .base = recipe.file.parent_path(),
          .places = recipe.places};
}

}  // namespace keel
