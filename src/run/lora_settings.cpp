#include "run/lora_settings.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/suggest.h"
#include "model/adapter_table.h"
#include "recipe/recipe.h"
#include "recipe/tables/model.h"

namespace keel {
namespace {

using NameList = std::vector<std::string>;

constexpr int64_t kDefaultRank = 8;
constexpr const char* kAllLinear = "all-linear";

std::string last_word(const std::string& module) { return module.substr(module.rfind('.') + 1); }

// Whether a module's name is `ending`, or ends with a dot and that.
bool is_named_by(std::string_view module, std::string_view ending) {
  return module.ends_with(ending) &&
         (module.size() == ending.size() || module[module.size() - ending.size() - 1] == '.');
}

// As in PEFT, the name of one expert's projection stands for the stack that holds it.
bool names_stack(std::string_view module, const std::string& ending, const ExpertsSpec& experts) {
  const auto is_any = [&](std::initializer_list<const char*> names) {
    return std::ranges::count(names, ending) > 0;
  };
  return (is_any({"gate_proj", "up_proj", "w1", "w3"}) &&
          is_named_by(module, experts.module + ".gate_up_proj")) ||
         (ending == "w2" && is_named_by(module, experts.module + ".down_proj"));
}

void add_once(NameList& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

// Those of `modules` that `endings` name, in their own order.
NameList select(const Recipe& recipe, const std::string& key, const NameList& endings,
                const NameList& modules, const ModelSpec& spec) {
  const ExpertsSpec* experts = spec.experts();
  const auto selects = [&](const std::string& ending, const std::string& module) {
    if (ending != kAllLinear || key != "lora.targets")
      return is_named_by(module, ending) || (experts != nullptr && names_stack(module, ending, *experts));
    return module != spec.names.head && (experts == nullptr || !is_named_by(module, experts->router.module));
  };
  for (const std::string& ending : endings) {
    if (std::ranges::any_of(modules, [&](const std::string& module) { return selects(ending, module); }))
      continue;
    NameList choices;
    for (const std::string& module : modules) add_once(choices, last_word(module));
    if (key == "lora.targets") choices.emplace_back(kAllLinear);
    refuse("{}: {} has \"{}\", which names no suitable module of this {}; use {}", recipe.place(key), key,
           ending, spec.family, list_choices(choices));
  }
  NameList selected;
  std::ranges::copy_if(modules, std::back_inserter(selected), [&](const std::string& module) {
    return std::ranges::any_of(endings, [&](const std::string& ending) { return selects(ending, module); });
  });
  return selected;
}

// The fewest words that select exactly `chosen`.
NameList shorten(const NameList& chosen, const NameList& modules) {
  std::set<std::string> partly_chosen;
  for (const std::string& module : modules) {
    if (std::ranges::count(chosen, module) == 0) partly_chosen.insert(last_word(module));
  }
  NameList words;
  for (const std::string& module : chosen)
    add_once(words, partly_chosen.contains(last_word(module)) ? module : last_word(module));
  return words;
}

NameList targeted_modules(const AdapterSpec& adapter) {
  NameList modules;
  for (const LoraTarget& target : adapter.targets) modules.push_back(target.module);
  return modules;
}

double scale_of(double alpha, int64_t rank, const LoraRecipe& lora) {
  const auto size = static_cast<double>(rank);
  return alpha / (lora.rank_stabilized.value_or(false) ? std::sqrt(size) : size);
}

// A whole number where it is one, as people write it.
Json alpha_of(const LoraTarget& target) {
  const double alpha = target.scale * static_cast<double>(target.rank);
  return std::abs(alpha - std::round(alpha)) < 1e-12 * alpha ? Json(std::llround(alpha)) : Json(alpha);
}

}  // namespace

AdapterSpec choose_adapter(const Recipe& recipe, const ModelSpec& spec, const std::vector<int64_t>& tokens) {
  const LoraRecipe lora = recipe.lora ? *recipe.lora : LoraRecipe();
  const int64_t rank = lora.rank.value_or(kDefaultRank);
  const double scale = scale_of(lora.alpha.value_or(static_cast<double>(2 * rank)), rank, lora);
  AdapterSpec adapter;
  adapter.whole = select(recipe, "lora.modules_to_save", lora.modules_to_save, savable_modules(spec), spec);
  NameList endings = lora.targets;
  if (endings.empty()) endings.emplace_back(kAllLinear);
  for (const std::string& module : select(recipe, "lora.targets", endings, linear_modules(spec), spec)) {
    if (adapter.has_whole(module))
      refuse("{}: {} is in both lora.targets and lora.modules_to_save; keep one",
             recipe.place("lora.targets"), module);
    adapter.targets.push_back({module, rank, scale});
  }
  adapter.tokens = tokens;
  return adapter;
}

void check_same_adapter(const Recipe& recipe, const ModelSpec& spec, const std::vector<int64_t>& tokens,
                        const AdapterSpec& adapter) {
  const LoraRecipe lora = recipe.lora ? *recipe.lora : LoraRecipe();
  const auto differs = [&](const std::string& key, const Json& stored) {
    refuse(
        "{}: {} differs from the adapter that the run goes on with, which has {}; undo that or remove the "
        "key. For a new adapter, start a new run from the merged model",
        recipe.place(key), key, json_line(stored));
  };
  if (lora.rank_stabilized && !lora.alpha) {
    const LoraTarget& first = adapter.targets.at(0);
    if (std::abs(scale_of(static_cast<double>(2 * first.rank), first.rank, lora) / first.scale - 1) > 1e-9)
      refuse("{}: the adapter that the run goes on with has its scale already; remove lora.use_rslora",
             recipe.place("lora.use_rslora"));
  }
  for (const LoraTarget& target : adapter.targets) {
    if (lora.rank && *lora.rank != target.rank) differs("lora.rank", target.rank);
    if (lora.alpha && std::abs(scale_of(*lora.alpha, target.rank, lora) / target.scale - 1) > 1e-9)
      differs("lora.alpha", alpha_of(target));
  }
  const AdapterSpec wanted = choose_adapter(recipe, spec, tokens);
  if (!lora.targets.empty() && targeted_modules(wanted) != targeted_modules(adapter))
    differs("lora.targets", shorten(targeted_modules(adapter), linear_modules(spec)));
  if (!lora.modules_to_save.empty() && wanted.whole != adapter.whole)
    differs("lora.modules_to_save", shorten(adapter.whole, savable_modules(spec)));
  if (!std::ranges::includes(adapter.tokens, tokens) && !adapter.has_whole(embedding_module(spec)))
    differs("model.add_tokens", {{"ids", adapter.tokens}});
}

Json peft_settings(const ModelSpec& spec) {
  const AdapterSpec adapter = spec.adapter.value_or(AdapterSpec());
  const LoraTarget& first = adapter.targets.at(0);
  Json settings = {{"r", first.rank},
                   {"lora_alpha", alpha_of(first)},
                   {"lora_dropout", adapter.dropout},
                   {"target_modules", shorten(targeted_modules(adapter), linear_modules(spec))},
                   {"fan_in_fan_out", spec.names.transposed}};
  for (const LoraTarget& target : adapter.targets) {
    if (target.rank != first.rank) settings["rank_pattern"][target.module] = target.rank;
    if (alpha_of(target) != alpha_of(first)) settings["alpha_pattern"][target.module] = alpha_of(target);
  }
  // PEFT compares the ends of these names letter by letter, so "norm" would select every norm.
  if (!adapter.whole.empty()) settings["modules_to_save"] = adapter.whole;
  if (spec.tied && adapter.has_whole(embedding_module(spec))) settings["ensure_weight_tying"] = true;
  for (const Part& part : trained_parts(spec)) {
    if (part.row_sharding != Sharding::kTokens) continue;
    settings["trainable_token_indices"]
            [part.name.starts_with("head.") ? spec.names.head : spec.names.embedding] = adapter.tokens;
  }
  return settings;
}

void add_fixed_lora_settings(const ModelSpec& spec, Json& settings) {
  if (!spec.adapter) return;
  const Json peft = peft_settings(spec);
  settings["lora.rank"] = peft["r"];
  settings["lora.alpha"] = peft["lora_alpha"];
  settings["lora.dropout"] = peft["lora_dropout"];
  settings["lora.targets"] = peft["target_modules"];
  if (!spec.adapter->whole.empty())
    settings["lora.modules_to_save"] = shorten(spec.adapter->whole, savable_modules(spec));
}

}  // namespace keel
