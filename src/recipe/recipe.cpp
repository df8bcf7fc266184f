#include "recipe/recipe.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"
#include "recipe/cluster_keys.h"
#include "recipe/model_keys.h"
#include "recipe/table_reader.h"

namespace keel {
namespace {

// Far above any real run, and low enough that a count of sequences cannot overflow.
constexpr int64_t kMostSteps = 1'000'000'000;
constexpr int64_t kMostSequences = int64_t{1} << 24;
constexpr int64_t kMostRanks = int64_t{1} << 20;

// The names of an enumeration's values, in their order.
std::vector<std::string> names_of(Precision) { return {"fp32", "bf16", "auto"}; }
std::vector<std::string> names_of(Recompute) { return {"none", "selective", "full"}; }
std::vector<std::string> names_of(RateSchedule) { return {"constant", "linear", "cosine", "wsd"}; }

template <class Enum>
std::string name_of(Enum value) {
  return names_of(value)[static_cast<size_t>(value)];
}

template <class Enum>
void read_enum(const TableReader& table, const std::string& key, Enum& value) {
  const std::vector<std::string> names = names_of(value);
  const std::string name = table.choice(key, names).value_or(name_of(value));
  value = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

MonitorRecipe read_monitor(const TableReader& table) {
  return {.status_folder = table.path("status_folder").value_or(""),
          .tensorboard = table.boolean("tensorboard").value_or(true)};
}

TrainRecipe read_train(const TableReader& table) {
  TrainRecipe train;
  const std::string length = table.one_of({"steps", "epochs", "tokens"});
  if (length.empty()) table.reject("", "needs one of steps, epochs or tokens; add steps = 100 under [train]");
  if (length == "steps") train.steps = table.integer("steps", 1, kMostSteps);
  if (length == "epochs") train.epochs = table.number("epochs", {.lowest = 0, .highest = 1e6, .above = true});
  if (length == "tokens") train.tokens = table.integer("tokens", 1, 1'000'000'000'000'000);
  table.require("global_batch", "16");
  train.global_batch = table.integer("global_batch", 1, kMostSequences).value_or(0);
  train.micro_batch = table.integer("micro_batch", 1, kMostSequences);
  read_enum(table, "precision", train.precision);
  read_enum(table, "recompute", train.recompute);
  train.device = table.choice("device", {"auto", "cpu", "cuda", "xpu"}).value_or(train.device);
  train.kernels = table.choice("kernels", {"auto", "fused", "portable"}).value_or(train.kernels);
  train.collectives = table.choice("collectives", {"auto", "staged"}).value_or(train.collectives);
  train.dropout = table.number("dropout", kBelowOne).value_or(train.dropout);
  train.deterministic = table.boolean("deterministic");
  train.threads = table.integer("threads", 1, 4096);
  return train;
}

OptimizerRecipe read_optimizer(const TableReader& table) {
  OptimizerRecipe optimizer;
  optimizer.lr = table.number("lr", kNotNegative).value_or(optimizer.lr);
  read_enum(table, "schedule", optimizer.schedule);
  optimizer.warmup_steps = table.integer("warmup_steps", 0, kMostSteps).value_or(optimizer.warmup_steps);
  optimizer.decay_steps = table.integer("decay_steps", 1, kMostSteps);
  if (optimizer.decay_steps && optimizer.schedule != RateSchedule::kWsd) {
    table.reject("decay_steps", "belongs to schedule = \"wsd\"; choose that schedule or remove the key");
  }
  optimizer.min_lr = table.number("min_lr", kNotNegative).value_or(optimizer.min_lr);
  if (optimizer.min_lr > optimizer.lr) {
    table.reject("min_lr", fmt::format("is above lr = {}; it is a rate, not a share of lr", optimizer.lr));
  }
  if (const auto betas = table.numbers("betas", 2, kBelowOne)) {
    optimizer.beta1 = (*betas)[0];
    optimizer.beta2 = (*betas)[1];
  }
  optimizer.eps = table.number("eps", kPositive).value_or(optimizer.eps);
  optimizer.weight_decay = table.number("weight_decay", kNotNegative).value_or(optimizer.weight_decay);
  optimizer.clip = table.number("clip", kNotNegative).value_or(optimizer.clip);
  return optimizer;
}

ParallelRecipe read_parallel(const TableReader& table) {
  const auto degree = [&](const std::string& key) { return table.integer(key, 1, kMostRanks).value_or(1); };
  ParallelRecipe parallel;
  parallel.tensor = degree("tensor");
  parallel.pipeline = degree("pipeline");
  parallel.data = degree("data");
  if (parallel.tensor * parallel.pipeline * parallel.data > kMostRanks)
    table.reject("data", fmt::format("makes more than {} ranks with the other degrees; lower one",
                                     format_count(kMostRanks)));
  parallel.chunks = degree("chunks");
  parallel.zero = table.integer("zero", 0, 3).value_or(parallel.zero);
  parallel.sequence = table.boolean("sequence").value_or(parallel.sequence);
  parallel.schedule =
      table.choice("schedule", {"1f1b", "interleaved", "zero-bubble"}).value_or(parallel.schedule);
  parallel.automatic = table.boolean("auto").value_or(false);
  parallel.devices = table.integer("devices", 1, kMostRanks);
  parallel.cluster = table.path("cluster").value_or(parallel.cluster);
  if (!table.has("auto") && table.has("devices"))
    table.reject("devices", "is for the planner; add auto = true");
  return parallel;
}

CheckpointRecipe read_checkpoint(const TableReader& table) {
  CheckpointRecipe checkpoint;
  if (!table.is_string("every")) {
    checkpoint.every_steps = table.integer("every", 1, kMostSteps);
  } else if (const std::string every = table.string("every").value_or(""); every != "auto") {
    checkpoint.every_seconds = parse_seconds(every);
    if (checkpoint.every_seconds.value_or(0) <= 0) {
      table.reject("every",
                   R"(must be a count of steps without quotes, a time such as "10m" or "1h30m", or "auto")");
    }
  }
  checkpoint.keep = table.integer("keep", 1, kMostSteps).value_or(checkpoint.keep);
  checkpoint.snapshot_every = table.integer("snapshot_every", 0, kMostSteps).value_or(0);
  return checkpoint;
}

// `out` is left as written.
Recipe read_recipe(const TableReader& root) {
  Recipe recipe;
  root.require("out", "\"runs/first\"");
  recipe.out = root.path("out").value_or("");
  recipe.seed = root.integer("seed", 0).value_or(0);
  recipe.model = read_model(root.table("model"));
  recipe.lora = read_lora(root);
  recipe.data = read_data_recipe(root.table("data"));
  recipe.train = read_train(root.table("train"));
  recipe.optimizer = read_optimizer(root.table("optimizer"));
  recipe.parallel = read_parallel(root.table("parallel"));
  recipe.eval.every = root.table("eval").integer("every", 0, kMostSteps).value_or(recipe.eval.every);
  recipe.checkpoint = read_checkpoint(root.table("checkpoint"));
  recipe.recovery = read_recovery(root.table("recovery"));
  recipe.job = read_job(root.table("job"));
  recipe.monitor = read_monitor(root.table("monitor"));
  recipe.exported.dtype = root.table("export").choice("dtype", {"float32", "float16", "bfloat16"});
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

std::string precision_name(Precision precision) { return name_of(precision); }

std::string Recipe::place(const std::string& key) const {
  const auto found = places.find(key);
  return found == places.end() ? file.filename().string() : found->second;
}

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
  collect_places(root, "", recipe.places);
  return recipe;
}

std::vector<std::string> recipe_keys() {
  const KeySet keys = known_keys();
  return {keys.begin(), keys.end()};
}

Json fixed_settings(const Recipe& recipe) {
  Json settings = Json::object();
  settings["seed"] = recipe.seed;
  add_fixed_model_settings(recipe.model, settings);
  add_fixed_data_settings(recipe.data, settings);

  const TrainRecipe& train = recipe.train;
  if (train.steps) settings["train.steps"] = *train.steps;
  if (train.epochs) settings["train.epochs"] = *train.epochs;
  if (train.tokens) settings["train.tokens"] = *train.tokens;
  settings["train.global_batch"] = train.global_batch;
  settings["train.precision"] = name_of(train.precision);
  settings["train.dropout"] = train.dropout;

  const OptimizerRecipe& optimizer = recipe.optimizer;
  settings["optimizer.lr"] = optimizer.lr;
  settings["optimizer.schedule"] = name_of(optimizer.schedule);
  settings["optimizer.warmup_steps"] = optimizer.warmup_steps;
  if (optimizer.decay_steps) settings["optimizer.decay_steps"] = *optimizer.decay_steps;
  settings["optimizer.min_lr"] = optimizer.min_lr;
  settings["optimizer.betas"] = {optimizer.beta1, optimizer.beta2};
  settings["optimizer.eps"] = optimizer.eps;
  settings["optimizer.weight_decay"] = optimizer.weight_decay;
  settings["optimizer.clip"] = optimizer.clip;
  return settings;
}

}  // namespace keel
