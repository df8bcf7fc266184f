#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "base/table.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/task_flags.h"
#include "judge/evaluation.h"
#include "run/results.h"
#include "run/task_scores.h"

namespace keel {
namespace {

// With fewer, a bootstrap interval is much narrower than it should be.
constexpr int64_t kFewDocuments = 20;

using Rows = std::vector<std::vector<std::string>>;

struct EvalArguments {
  std::string model;
  Evaluation request;
  TaskFlags tasks;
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

std::string verdict(const Json& interval, bool is_higher_better = false) {
  if (interval.empty()) return "-";
  if (interval[0] <= 0 && interval[1] >= 0) return "unclear";
  return (interval[0] > 0) == is_higher_better ? "better" : "worse";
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

void print_task_scores(std::span<const Json> lines) {
  Rows rows = {{"task", "questions", "shots", "out of 100", "95% interval"}};
  for (const Json& line : lines) {
    const std::vector<TaskScore> scores = task_line_scores(line);
    if (scores.empty()) rows.push_back({line.at("name"), format_count(line.at("questions")), "-", "-", "-"});
    for (const TaskScore& score : scores) {
      rows.push_back({score.label(), format_count(score.questions), format_count(score.shots),
                      score.format_value(), score.format_interval()});
    }
  }
  fmt::print("{}\n", format_table(rows));
}

void print_task_differences(std::span<const Json> lines) {
  Rows rows = {{"task", "difference", "95% interval", "verdict"}};
  for (const Json& line : lines) {
    for (TaskScore& score : task_line_scores(line.at("difference"))) {
      score.name = line.at("name");
      rows.push_back({score.label(), score.format_value(), score.format_interval(),
                      verdict(score.interval, /*is_higher_better=*/true)});
    }
  }
  fmt::print("{}\n", format_table(rows));
}

// What a line counts.
const char* unit_of(const Json& line) { return line.contains("questions") ? "questions" : "documents"; }

void print_tables(const std::vector<Json>& lines) {
  const bool has_several = lines.back().contains("difference");
  const auto group_of = [](const Json& line) {
    return std::tuple(line.at("model"), line.contains("difference"), line.contains("questions"));
  };
  for (auto first = lines.begin(); first != lines.end();) {
    const auto end = std::find_if(first, lines.end(),
                                  [&](const Json& line) { return group_of(line) != group_of(*first); });
    const bool are_tasks = first->contains("questions");
    const std::string model = printable_line(first->at("model").get<std::string>());
    if (first != lines.begin()) fmt::print("\n");
    if (has_several) fmt::print("{}\n", model);
    (are_tasks ? print_task_scores : print_scores)({first, end});
    if (first->contains("difference")) {
      fmt::print("\n{} minus {}, on the same {}\n", model,
                 printable_line(lines.front().at("model").get<std::string>()), unit_of(*first));
      (are_tasks ? print_task_differences : print_differences)({first, end});
    }
    first = end;
  }
  const auto few =
      std::ranges::find_if(lines, [](const Json& line) { return line.at(unit_of(line)) < kFewDocuments; });
  if (few != lines.end())
    fmt::print("\nIntervals from fewer than {} {} are too narrow.\n", kFewDocuments, unit_of(*few));
}

void run(const EvalArguments& given) {
  Evaluation request = given.request;
  request.models.insert(request.models.begin(), given.model);
  request.tasks = given.tasks.options(request.corpus, request.seq_len);
  if (request.corpus.fields.empty()) request.corpus.fields = CorpusOptions().fields;
  if (request.files.empty()) {
    if (request.tasks.empty()) refuse("FILE is required; name a corpus to score, or a task with --task");
    if (request.corpus.dialogues)
      refuse("--format chat is for a corpus; --chat asks a task through the chat template");
    if (request.eos) refuse("--eos is for a corpus; --stop ends a task's free answers");
  }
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
      line.add("eval", "Score models on texts and on benchmark tasks, and compare them",
               "keel eval HuggingFaceTB/SmolLM2-135M runs/swiss/validation --model runs/swiss/final");
  command.argument("MODEL", given->model, kModelHelp)
      .argument("FILE", request.files, "Corpus files, folders or globs")
      .required(false)
      .argument("--model", request.models, "Another model, to compare with MODEL; may be repeated")
      .argument("--per-document", request.per_document,
                "Write each document's or question's score to this JSON Lines file")
      .argument(
          "--seq-len", request.seq_len,
          "Inputs a window (default: the shortest context, at most 2048; for a task, the model's context)")
      .range(1, 1 << 24)
      .argument("--seed", request.seed, "Of the bootstrap (default: 0)")
      .argument("--eos", request.eos, "The token or id that ends a document (default: the model's EOS)");
  given->tasks.declare(command);
  add_device_flags(command, request.device).json(given->json);
  // A task has no default field, and must know whether `--field text` was given.
  request.corpus.fields.clear();
  add_corpus_flags(command, request.corpus, /*with_split_by=*/true);
  command.special_tokens(request.corpus.special_tokens).run([given] { run(*given); });
}

}  // namespace keel
