#include "base/console.h"
#include "base/json.h"
#include "base/table.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "judge/evaluation.h"

namespace keel {
namespace {

// With fewer, a bootstrap interval is much narrower than it should be.
constexpr int64_t kFewDocuments = 20;

using Rows = std::vector<std::vector<std::string>>;

struct EvalArguments {
  std::string model;
  Evaluation request;
  bool json = false;
};

std::string format_interval(const Json& interval, int decimals) {
  if (interval.is_null()) return "-";
  return format_figure(interval[0], decimals) + " to " + format_figure(interval[1], decimals);
}

// Those of a model, or of a difference.
void add_figures(std::vector<std::string>& row, const Json& figures) {
  row.insert(row.end(), {format_figure(figures.at("perplexity"), 2),
                         format_interval(figures.at("perplexity_interval"), 2),
                         format_figure(figures.at("bits_per_byte"), 4),
                         format_interval(figures.at("bits_per_byte_interval"), 4)});
}

std::string verdict(const Json& interval) {
  if (interval.is_null()) return "-";
  if (interval[1] < 0) return "better";
  return interval[0] > 0 ? "worse" : "unclear";
}

void print_scores(std::span<const Json> lines) {
  Rows rows = {
      {"name", "documents", "tokens", "loss", "perplexity", "95% interval", "bits/byte", "95% interval"}};
  for (const Json& line : lines) {
    rows.push_back({line.at("name"), format_count(line.at("documents")), format_count(line.at("tokens")),
                    format_figure(line.at("loss"), 4)});
    add_figures(rows.back(), line);
  }
  fmt::print("{}\n", format_table(rows));
}

void print_differences(std::span<const Json> lines) {
  Rows rows = {{"name", "perplexity", "95% interval", "bits/byte", "95% interval", "verdict"}};
  bool same_tokens = true;
  for (const Json& line : lines) {
    const Json& difference = line.at("difference");
    rows.emplace_back().push_back(line.at("name"));
    add_figures(rows.back(), difference);
    rows.back().push_back(verdict(difference.at("bits_per_byte_interval")));
    same_tokens = same_tokens && difference.at("same_tokens").get<bool>();
  }
  fmt::print("{}\n", format_table(rows));
  if (!same_tokens)
    fmt::print("The models cut the text into different tokens, so only bits per byte compares.\n");
}

void print_tables(const std::vector<Json>& lines) {
  const bool has_several = lines.back().contains("difference");
  for (auto first = lines.begin(); first != lines.end();) {
    const auto end = std::find_if(first, lines.end(), [&](const Json& line) {
      return line.at("model") != first->at("model") || line.size() != first->size();
    });
    const std::string model = printable_line(first->at("model").get<std::string>());
    if (has_several) fmt::print("{}{}\n", first == lines.begin() ? "" : "\n", model);
    print_scores({first, end});
    if (first != lines.begin()) {
      fmt::print("\n{} minus {}, on the same documents\n", model,
                 printable_line(lines.front().at("model").get<std::string>()));
      print_differences({first, end});
    }
    first = end;
  }
  if (std::ranges::any_of(lines, [](const Json& line) { return line.at("documents") < kFewDocuments; }))
    fmt::print("\nIntervals from fewer than {} documents are too narrow.\n", kFewDocuments);
}

void run(const EvalArguments& given) {
  Evaluation request = given.request;
  request.models.insert(request.models.begin(), given.model);
  std::vector<Json> lines;
  evaluate(request, [&](const Json& line) {
    lines.push_back(line);
    if (given.json) print_json(line);
    std::fflush(stdout);
  });
  if (!given.json && !lines.empty()) print_tables(lines);
}

}  // namespace

void add_eval(CommandLine& line) {
  const auto given = std::make_shared<EvalArguments>();
  Evaluation& request = given->request;
  Command command =
      line.add("eval", "Score models on each of some files, and compare them",
               "keel eval HuggingFaceTB/SmolLM2-135M runs/swiss/validation --model runs/swiss/final");
  command.argument("MODEL", given->model, kModelHelp)
      .argument("FILE", request.files, "Corpus files, folders or globs")
      .argument("--model", request.models, "Another model, to compare with MODEL; may be repeated")
      .argument("--per-document", request.per_document, "Write each document's score to this JSON Lines file")
      .argument("--seq-len", request.seq_len, "Inputs a window (default: the shortest context, at most 2048)")
      .range(1, 1 << 24)
      .argument("--seed", request.seed, "Of the bootstrap (default: 0)")
      .argument("--eos", request.eos, "The token or id that ends a document (default: the model's EOS)");
  add_device_flags(command, request.device).json(given->json);
  add_corpus_flags(command, request.corpus, /*with_split_by=*/true);
  command.special_tokens(request.corpus.special_tokens).run([given] { run(*given); });
}

}  // namespace keel
