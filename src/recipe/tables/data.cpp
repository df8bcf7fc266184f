#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/json.h"
#include "data/data_recipe.h"
#include "recipe/tables/readers.h"

namespace keel {
namespace {

constexpr Bounds kAmount = {.lowest = 0, .highest = 1e15, .above = true};
// Choosing that many takes about 250 MB.
constexpr int64_t kMostValidationDocuments = 4'000'000;

bool is_file_name(const std::string& name) {
  constexpr size_t kLongest = 100;
  const auto is_unsafe = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '/' || c == '\\'; };
  return name.size() <= kLongest && !name.starts_with('.') && std::ranges::none_of(name, is_unsafe);
}

void read_validation(const TableReader& table, SourceRecipe& source) {
  const std::string key = table.one_of({"validation", "validation_documents", "validation_files"});
  if (key == "validation") source.validation = table.number(key, kBelowOne);
  if (key == "validation_documents")
    source.validation_documents = table.integer(key, 0, kMostValidationDocuments);
  if (key == "validation_files") source.validation_files = table.paths(key).value_or(source.validation_files);
  source.evaluation_only = table.boolean("evaluation_only").value_or(false);
  if (source.evaluation_only && !key.empty()) {
    table.reject(key, "has no use with evaluation_only, which holds out every document; remove one of them");
  }
}

std::optional<std::string> read_special_tokens_key(const TableReader& table) {
  return table.choice("special_tokens", {"text", "tokens"});
}

CorpusOptions read_corpus_options(const TableReader& source, const std::string& source_name) {
  CorpusOptions options;
  options.source = source_name;
  choose_format(options, source.choice("format", corpus_format_choices()).value_or(options.format));
  options.encoding = source.string("encoding").value_or(options.encoding);
  if (const std::string problem = encoding_name_problem(options.encoding); !problem.empty())
    source.reject("encoding", problem);
  options.document = source.choice("document", corpus_documents()).value_or(options.document);
  options.fields = source.strings("field").value_or(options.fields);
  options.join = source.string("join", /*may_be_empty=*/true).value_or(options.join);
  options.delimiter = source.choice("delimiter", corpus_delimiters()).value_or(options.delimiter);
  options.quoting = source.choice("quoting", corpus_quotings()).value_or(options.quoting);
  options.filter = source.string_lists("filter");
  options.split_by = source.string("split_by").value_or("");
  options.group_by = source.string("group_by").value_or("");
  options.skip_bad_records = source.boolean("skip_bad_records").value_or(false);
  return options;
}

SourceRecipe read_source(const TableReader& table, const std::string& special_tokens) {
  table.require("name", "\"de\"");
  table.require("files", "[\"corpus/de.jsonl\"]");
  SourceRecipe source;
  source.name = table.string("name").value_or("");
  if (!is_file_name(source.name)) {
    table.reject("name",
                 "becomes a file's name, so it takes at most 100 bytes, no slash or control character "
                 "and no dot at the start; choose another");
  }
  source.files = table.paths("files").value_or(source.files);
  const std::string share = table.one_of({"weight", "repeat"});
  if (share == "weight") source.weight = table.number("weight", kAmount);
  if (share == "repeat") source.repeat = table.number("repeat", kAmount);
  source.corpus = read_corpus_options(table, source.name);
  source.corpus.special_tokens = read_special_tokens_key(table).value_or(special_tokens);
  source.deduplicate = table.boolean("deduplicate");
  read_validation(table, source);
  if (source.evaluation_only && !share.empty()) {
    table.reject(share,
                 "has no use with evaluation_only, as the source is not trained on; remove one of them");
  }
  return source;
}

// A mixture follows one rule: a temperature, weights or repeats.
void check_sources(const DataRecipe& recipe, const std::vector<TableReader>& tables) {
  const auto weighted =
      std::ranges::find_if(recipe.sources, [](const auto& other) { return other.weight.has_value(); });
  std::set<std::string> names;
  for (size_t i = 0; i < tables.size(); ++i) {
    const SourceRecipe& source = recipe.sources[i];
    if (!names.insert(source.name).second) {
      tables[i].reject(
          "name", "is the name of an earlier source; choose another, or list both sources' files in one");
    }
    if (recipe.temperature != 1 && (source.weight || source.repeat)) {
      tables[i].reject(
          source.weight ? "weight" : "repeat",
          fmt::format("and data.temperature = {} both set the shares; keep one of them", recipe.temperature));
    }
    if (weighted != recipe.sources.end() && !source.weight && !source.evaluation_only) {
      tables[i].reject("name",
                       fmt::format("has no weight, and source \"{}\" has one; give every source a weight, or "
                                   "use repeat, which is 1 unless set",
                                   weighted->name));
    }
  }
}

std::optional<std::string> read_eos(const TableReader& data) {
  if (data.is_string("eos")) return data.string("eos");
  const std::optional<int64_t> id = data.integer("eos", 0);
  return id ? std::optional(std::to_string(*id)) : std::nullopt;
}

}  // namespace

DataRecipe read_data(const TableReader& data) {
  data.require("seq_len", "512");
  DataRecipe recipe;
  recipe.seq_len = data.integer("seq_len", 1, int64_t{1} << 24).value_or(0);
  recipe.validation = data.number("validation", kBelowOne).value_or(recipe.validation);
  recipe.temperature = data.number("temperature", kPositive).value_or(recipe.temperature);
  recipe.isolate_documents = data.boolean("isolate_documents").value_or(recipe.isolate_documents);
  recipe.deduplicate = data.boolean("deduplicate").value_or(recipe.deduplicate);
  recipe.eos = read_eos(data);
  recipe.cache = data.path("cache");
  recipe.chat_template = data.path("chat_template");
  recipe.end_of_turn = data.string("end_of_turn");
  const std::string special_tokens = read_special_tokens_key(data).value_or("");
  const std::vector<TableReader> tables = data.tables("source");
  for (const TableReader& table : tables) recipe.sources.push_back(read_source(table, special_tokens));
  if (recipe.sources.empty()) data.reject("", "has no source; add [[data.source]] with a name and files");
  if (std::ranges::all_of(recipe.sources, &SourceRecipe::evaluation_only)) {
    data.reject("", "has nothing to train on, as every source is evaluation_only; add a source that is not");
  }
  check_sources(recipe, tables);
  const auto is_chat = [](const SourceRecipe& source) { return source.corpus.dialogues; };
  if (recipe.end_of_turn && !recipe.chat_template && std::ranges::none_of(recipe.sources, is_chat))
    data.reject("end_of_turn", "is for dialogues; set format = \"chat\" on their source, or remove it");
  return recipe;
}

void add_fixed_settings(const DataRecipe& data, Json& settings) {
  settings["data.seq_len"] = data.seq_len;
  settings["data.validation"] = data.validation;
  settings["data.temperature"] = data.temperature;
  settings["data.isolate_documents"] = data.isolate_documents;
  for (const SourceRecipe& source : data.sources) {
    if (source.evaluation_only) continue;
    const std::string key =
        fmt::format("data.source.{}.{}", source.name, source.weight ? "weight" : "repeat");
    settings[key] = source.weight.value_or(source.repeat.value_or(1));
  }
}

}  // namespace keel
