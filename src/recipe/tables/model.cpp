#include "recipe/tables/model.h"

#include "base/json.h"
#include "recipe/tables/readers.h"

namespace keel {
namespace {

constexpr int64_t kLongestContext = int64_t{1} << 26;
constexpr int64_t kHighestRank = 4096;

std::optional<RopeRecipe> read_rope_scaling(const TableReader& model) {
  const TableReader table = model.table("rope_scaling");
  RopeRecipe rope;
  // Published configurations use either name.
  for (const char* key : {"type", "rope_type"}) {
    if (const auto type = table.choice(key, {"linear", "yarn", "llama3", "default"})) rope.type = *type;
  }
  rope.factor = table.number("factor", {.lowest = 1, .highest = 1e4});
  rope.theta = table.number("rope_theta", {.lowest = 1, .highest = 1e15, .above = true});
  rope.low_freq_factor = table.number("low_freq_factor", kPositive);
  rope.high_freq_factor = table.number("high_freq_factor", kPositive);
  rope.context = table.integer("max_position_embeddings", 1, kLongestContext);
  rope.original_context = table.integer("original_max_position_embeddings", 1, kLongestContext);
  if (!model.has("rope_scaling")) return {};

  if (table.one_of({"type", "rope_type"}).empty()) table.require("rope_type", "\"yarn\"");
  if (rope.type == "default") {
    table.require("rope_theta", "1e6");
    table.require("max_position_embeddings", "32768");
    if (rope.factor) table.reject("factor", "has no use with the default type; choose another, or remove it");
  } else {
    table.require("factor", "4.0");
  }
  for (const char* key : {"low_freq_factor", "high_freq_factor"}) {
    if (table.has(key) && rope.type != "llama3")
      table.reject(key, "belongs to the type \"llama3\"; remove it");
  }
  if (rope.high_freq_factor.value_or(4) <= rope.low_freq_factor.value_or(1))
    table.reject("high_freq_factor", "must be above low_freq_factor; the defaults are 4 and 1");
  return rope;
}

}  // namespace

ModelRecipe read_model(const TableReader& table) {
  table.require("from", "\"HuggingFaceTB/SmolLM2-135M\"");
  ModelRecipe model;
  const auto init = table.choice("init", {"pretrained", "weights", "random"});
  model.from = table.path("from").value_or("");
  model.revision = table.string("revision").value_or("");
  model.random_init = init == "random";
  model.weights_only = init == "weights";
  model.config = table.path("config").value_or("");
  if (!model.config.empty() && !model.random_init)
    table.reject("config", "gives a shape that has no weights; set init = \"random\", or remove it");
  model.add_tokens = table.strings("add_tokens").value_or(model.add_tokens);
  model.rope_scaling = read_rope_scaling(table);
  return model;
}

std::optional<LoraRecipe> read_lora(const TableReader& root) {
  const TableReader table = root.table("lora");
  LoraRecipe lora;
  lora.rank = table.integer("rank", 1, kHighestRank);
  lora.alpha = table.number("alpha", kPositive);
  lora.rank_stabilized = table.boolean("use_rslora");
  lora.targets = table.strings("targets").value_or(lora.targets);
  lora.modules_to_save = table.strings("modules_to_save").value_or(lora.modules_to_save);
  lora.dropout = table.number("dropout", kBelowOne);
  if (!root.has("lora")) return {};
  return lora;
}

void add_fixed_settings(const ModelRecipe& model, Json& settings) {
  settings["model.init"] = model.random_init ? "random" : "pretrained";
  if (model.weights_only) settings["model.init"] = "weights";
  if (!model.add_tokens.empty()) settings["model.add_tokens"] = model.add_tokens;
  if (!model.rope_scaling) return;
  const auto add = [&](const std::string& key, const auto& value) {
    if (value) settings["model.rope_scaling." + key] = *value;
  };
  const RopeRecipe& rope = *model.rope_scaling;
  settings["model.rope_scaling.rope_type"] = rope.type;
  add("factor", rope.factor);
  add("rope_theta", rope.theta);
  add("low_freq_factor", rope.low_freq_factor);
  add("high_freq_factor", rope.high_freq_factor);
  add("max_position_embeddings", rope.context);
  add("original_max_position_embeddings", rope.original_context);
}

}  // namespace keel
