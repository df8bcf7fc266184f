#include <set>
#include "cli/commands.h"
#include "cli/corpus_flags.h"
#include "cli/inference.h"
#include "cluster/supervise/model_checks.h"
#include "core/base/console.h"
#include "core/base/json.h"
#include "core/base/signals.h"
#include "core/base/table.h"
#include "core/text/corpus/corpus_reader.h"

namespace keel {
namespace {

constexpr int64_t kLongestDefaultWindow = 2048;
constexpr int64_t kBatchTokens = 2048;

struct Arguments {
  InferenceFlags inference;
  std::vector<std::string> files;
  std::optional<int64_t> seq_len;
  std::optional<std::string> eos;
  CorpusFlags corpus;
};

void evaluate(const Arguments& given) {
  const std::vector<Path> files = find_corpus_files(given.files, ".");
  Inference model(given.inference);
  const int64_t seq_len = given.seq_len.value_or(std::min(model.spec().context, kLongestDefaultWindow));
  check_length(model.spec(), seq_len, "--seq-len");
  std::vector<DocumentSet> sets;
  sets.reserve(files.size());
  for (const Path& file : files) {
    sets.push_back(prepare_file(file, model.source().folder, given.inference.device.threads, given.eos,
                                given.corpus.options()));
  }

  // Namesakes in different folders go by their paths.
  std::multiset<std::string> names;
  for (const DocumentSet& set : sets) names.insert(set.name);
  for (size_t i = 0; i < sets.size(); ++i) {
    if (names.count(sets[i].name) > 1) sets[i].name = fs::proximate(files[i]);
  }

  WorkerClient& worker = model.load();
  std::vector<std::vector<std::string>> rows = {
      {"name", "documents", "tokens", "loss", "perplexity", "bits/byte"}};
  for (const DocumentSet& set : sets) {
    const Json score = to_json(worker.score(set, seq_len, kBatchTokens, stop_requested));
    if (given.inference.json) {
      print_json(score);
      std::fflush(stdout);
    }
    rows.push_back({set.name, format_count(set.documents), format_count(score.at("tokens")),
                    format_figure(score.at("loss"), 4), format_figure(score.at("perplexity"), 2),
                    format_figure(score.at("bits_per_byte"), 4)});
  }
  if (!given.inference.json) fmt::print("{}\n", printable(format_table(rows)));
}

}  // namespace

void add_eval(CommandLine& line) {
  const auto given = std::make_shared<Arguments>();
  Command command = line.add("eval", "Score a model on each of some files",
                             "keel eval runs/swiss/final runs/swiss/validation");
  add_inference_flags(command, given->inference)
      .argument("FILE", given->files, "Corpus files, folders or globs")
      .argument("--seq-len", given->seq_len, "Inputs a window (default: the model's context, at most 2048)")
      .range(1, 1 << 24)
      .argument("--eos", given->eos, "The token or id that ends a document, if the model names none");
  add_corpus_flags(command, given->corpus);
  command.run([given] { evaluate(*given); });
}

}  // namespace keel
