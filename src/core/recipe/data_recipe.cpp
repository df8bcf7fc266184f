#include "core/recipe/data_recipe.h"

#include "core/base/json.h"
#include "core/recipe/corpus_keys.h"
#include "core/recipe/table_reader.h"

namespace keel {
namespace {

SourceRecipe read_source(const TableReader& table) {
  table.require("name", "\"de\"");
  table.require("files", "[\"corpus/de.jsonl\"]");
  SourceRecipe source;
  source.name = table.string("name").value_or("");
  source.files = table.paths("files").value_or(source.files);
  const std::string share = table.one_of({"weight", "repeat"});
  if (share == "weight") source.weight = table.number("weight", kPositive);
  if (share == "repeat") source.repeat = table.number("repeat", kPositive);
  source.corpus = read_corpus_options(table, source.name);
  return source;
}

}  // namespace

DataRecipe read_data_recipe(const TableReader& data) {
  data.require("seq_len", "512");
  DataRecipe recipe;
  recipe.seq_len = data.integer("seq_len", 1, int64_t{1} << 24).value_or(0);
  recipe.validation = data.number("validation", kBelowOne).value_or(recipe.validation);
  recipe.temperature = data.number("temperature", kPositive).value_or(recipe.temperature);
  recipe.isolate_documents = data.boolean("isolate_documents").value_or(recipe.isolate_documents);
  for (const TableReader& table : data.tables("source")) recipe.sources.push_back(read_source(table));
  if (recipe.sources.empty()) data.reject("", "has no source; add [[data.source]] with a name and files");
  return recipe;
}

void add_fixed_data_settings(const DataRecipe& data, Json& settings) {
  settings["data.seq_len"] = data.seq_len;
  settings["data.validation"] = data.validation;
  settings["data.temperature"] = data.temperature;
  settings["data.isolate_documents"] = data.isolate_documents;
  for (const SourceRecipe& source : data.sources) {
    if (source.weight) settings["data.source." + source.name + ".weight"] = *source.weight;
    if (source.repeat) settings["data.source." + source.name + ".repeat"] = *source.repeat;
  }
}

}  // namespace keel
