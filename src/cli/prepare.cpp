// keel prepare: tokenizes corpus files into shards, or readies all that a recipe needs.
#include <memory>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/system.h"
#include "base/table.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "data/batches.h"
#include "data/data_request.h"
#include "data/shard_folder.h"
#include "recipe/recipe.h"
#include "run/run_data.h"

namespace keel {
namespace {

struct PrepareArguments {
  std::string model_or_recipe;
  std::vector<std::string> files;
  std::optional<std::string> out;
  std::optional<std::string> eos;
  CorpusOptions corpus;
  bool deduplicate = false;
  bool overwrite = false;
  std::vector<std::string> overrides;
  std::optional<int64_t> threads;
  bool json = false;
};

void prepare_files(const PrepareArguments& arguments) {
  if (!arguments.out) refuse("--out is missing; name a folder for the shards, as in --out shards");
  if (!arguments.overrides.empty()) refuse("--set changes a recipe, and none is given; remove it");
  const ShardList list = write_shard_folder(
      {.model_folder = open_model(arguments.model_or_recipe, ModelFiles::kTokenizer).folder,
       .eos = arguments.eos,
       .patterns = arguments.files,
       .options = arguments.corpus,
       .deduplicate = arguments.deduplicate,
       .out = *arguments.out,
       .overwrite = arguments.overwrite,
       .threads = arguments.threads.value_or(available_processors())});
  const TextCounts& counts = list.counts;
  for (const std::string& line : list.notes) print_note(line);
  for (const std::string& phrase : describe_dropped(counts)) print_note(phrase);
  if (arguments.json) {
    Json result = to_json(counts);
    for (const std::string& name : list.shards)
      result["shards"].push_back((Path(*arguments.out) / name).native());
    return print_json(result);
  }
  fmt::print("{}\n", format_table({{"folder", "shards", "documents", "tokens", "text"},
                                   {*arguments.out, format_count(std::ssize(list.shards)),
                                    format_count(counts.documents), format_count(counts.tokens),
                                    format_bytes(counts.bytes)}}));
}

Json sets_to_json(const std::vector<DocumentSet>& sets) {
  Json list = Json::array();
  for (const DocumentSet& set : sets) {
    list.push_back(
        {{"name", set.name}, {"documents", set.documents}, {"tokens", set.tokens}, {"bytes", set.bytes}});
    if (set.has_dialogues()) list.back()["labels"] = set.labels;
  }
  return list;
}

void prepare_recipe(const PrepareArguments& arguments) {
  if (arguments.out || fs::is_directory(arguments.model_or_recipe)) {
    refuse("no corpus FILE is given; use keel prepare MODEL FILE... --out DIR, or keel prepare RECIPE");
  }
  if (arguments.eos || arguments.deduplicate || arguments.overwrite || arguments.corpus != CorpusOptions{}) {
    refuse(
        "the flags for reading files go with keel prepare MODEL FILE...; with a recipe, set its keys, as in "
        "--set data.deduplicate=true");
  }
  const Recipe recipe =
      load_recipe(arguments.model_or_recipe, with_threads(arguments.overrides, arguments.threads));
  const ModelSource model = open_recipe_model(recipe, ModelFiles::kWeights);
  const RunData run = open_run_data(recipe, model);
  const PreparedData& data = run.sets;
  const Batches batches(data_request(recipe), data, run.start);
  if (arguments.json) {
    Json result = to_json(data.counts);
    result["steps"] = batches.steps();
    result["training"] = sets_to_json(data.training);
    result["validation"] = sets_to_json(data.validation);
    return print_json(result);
  }
  fmt::print("{}\n", batches.mixture_table());
  std::vector<std::vector<std::string>> rows = {{"validation", "documents", "tokens"}};
  for (const DocumentSet& set : data.validation) {
    rows.push_back({set.name, format_count(set.documents), format_count(set.tokens)});
  }
  if (!data.validation.empty()) fmt::print("\n{}\n", format_table(rows));
  fmt::print("\nready for {}\n", count_of(batches.steps(), "step"));
}

}  // namespace

void add_prepare(CommandLine& line) {
  const auto arguments = std::make_shared<PrepareArguments>();
  Command command =
      line.add("prepare", "Tokenize corpus files into shards, or download and tokenize for a recipe",
               "keel prepare HuggingFaceTB/SmolLM2-135M corpus/ --out shards");
  command.argument("MODEL", arguments->model_or_recipe, "A model's folder or hub name; or a RECIPE, alone")
      .argument("FILE", arguments->files, "Corpus files, folders or globs")
      .required(false)
      .argument("--out", arguments->out, "The folder for the shards")
      .flag("--overwrite", arguments->overwrite,
            "Replace shards there that came from other files or another tokenizer")
      .argument("--eos", arguments->eos, "The token or id that ends a document (default: the model's EOS)")
      .flag("--deduplicate", arguments->deduplicate, "Keep only the first of identical documents");
  add_corpus_flags(command, arguments->corpus, /*with_split_by=*/true);
  command.special_tokens(arguments->corpus.special_tokens);
  command.overrides(arguments->overrides).threads(arguments->threads).json(arguments->json).run([arguments] {
    arguments->files.empty() ? prepare_recipe(*arguments) : prepare_files(*arguments);
  });
}

}  // namespace keel
