#include "base/console.h"
#include "base/error.h"
#include "base/file.h"
#include "base/output_file.h"
#include "base/shell.h"
#include "base/table.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "data/text_counts.h"
#include "judge/gather_answers.h"
#include "judge/prompts.h"
#include "judge/tally.h"
#include "run/results.h"

namespace keel {
namespace {

struct CompareArguments {
  ComparisonRequest request;
  std::optional<std::string> out;
  std::optional<std::string> key;
  std::string question = "Which answer is better?";
  std::optional<std::string> score;
  bool json = false;
};

void make_page(const CompareArguments& given) {
  const ComparisonRequest& request = given.request;
  if (request.systems.size() != 2) {
    refuse(
        "a comparison takes two systems, each a model or a file of answers, not {}; for judges' files, pass "
        "--score KEY",
        request.systems.size());
  }
  check_typed("--question", given.question);
  const Path page = given.out.value_or("comparison.html");
  const Path key = given.key.value_or(Path(page).replace_extension(".key.json"));
  check_destinations(page, key);
  const Comparison comparison = gather_answers(request);
  write_comparison(comparison, given.question, page, key);
  if (given.json)
    return print_json({{"page", page.native()}, {"key", key.native()}, {"prompts", comparison.pairs.size()}});
  fmt::print("{}",
             printable(fmt::format("Send the judges {} ({} prompts), and keep {} from them.\n"
                                   "Score the files that they return: keel compare --score {} FILE...\n",
                                   page, comparison.pairs.size(), key, shell_word(key.native()))));
}

std::vector<std::string> verdict_row(const std::string& name, const Json& line) {
  std::vector<std::string> row = {name};
  for (const char* count : {"judged", "a_wins", "b_wins", "ties"})
    row.push_back(format_count(line.at(count)));
  const double p_value = line.at("p_value");
  row.push_back(p_value < 0.001 ? "<0.001" : fmt::format("{:.3f}", p_value));
  return row;
}

void print_tally(const Json& result) {
  const bool has_several = result.at("judges").size() > 1;
  std::vector<std::vector<std::string>> languages = {{"language", "judged", "A wins", "B wins", "ties", "p"}};
  std::vector<std::vector<std::string>> judges = languages;
  judges[0][0] = "judge";
  judges[0].emplace_back("chose answer 1");
  if (has_several) languages[0].insert(languages[0].end(), {"shared", "agreement", "alpha"});
  const auto add = [&](const std::string& name, const Json& line) {
    std::vector<std::string>& row = languages.emplace_back(verdict_row(name.empty() ? "(none)" : name, line));
    if (!has_several) return;
    row.insert(row.end(), {format_count(line.at("shared")), format_figure(line.at("agreement"), 2),
                           format_figure(line.at("alpha"), 2)});
  };
  for (const Json& line : result.at("languages")) {
    if (result.at("languages").size() > 1) add(line.at("language"), line);
  }
  add("all", result.at("all"));
  for (const Json& line : result.at("judges"))
    judges.emplace_back(verdict_row(line.at("judge"), line)).push_back(format_count(line.at("chose_first")));
  fmt::print("A: {}\nB: {}\n\n{}\n\n{}\n\n", printable_line(result.at("a").get<std::string>()),
             printable_line(result.at("b").get<std::string>()), format_table(languages),
             format_table(judges));
  fmt::print("{} of {} prompts were judged. p is that of a two-sided sign test, without the ties.\n",
             format_count(result.at("all").at("judged")), format_count(result.at("all").at("prompts")));
  if (has_several)
    fmt::print("A prompt counts once, for the side with more votes. Alpha is Krippendorff's.\n");
}

void write_pairs(const std::vector<Json>& pairs, const Path& file) {
  check_output_file(file);
  if (pairs.empty()) refuse("no prompt has a winner, so there is no pair for {}; leave out --out", file);
  std::string text;
  for (const Json& pair : pairs) text += json_line(pair) + "\n";
  if (fs::exists(file) && read_file(file) != text)
    refuse("{} exists; remove it, or give --out another name", file);
  write_file_atomic(file, text);
  note(R"({}: has {}; train on them with format = "preference")", file, count_of(std::ssize(pairs), "pair"));
}

void score(const CompareArguments& given) {
  if (given.key || given.request.split_by || !given.request.prompts.empty())
    refuse("--score takes only the judges' files; --key, --prompts and --split-by are for making the page");
  const Comparison comparison = parse_key(read_text(*given.score, kMostJudgingBytes, {}), *given.score);
  std::vector<Judge> judges;
  for (const std::string& file : given.request.systems)
    judges.push_back(parse_judge(read_text(file, kMostVotesBytes, given.request.choice.reading.encoding),
                                 file, comparison));
  const Json result = tally(comparison, judges);
  if (given.out) write_pairs(preference_pairs(comparison, judges, given.request.no_chat), *given.out);
  given.json ? print_json(result) : print_tally(result);
}

}  // namespace

void add_compare(CommandLine& line) {
  const auto given = std::make_shared<CompareArguments>();
  ComparisonRequest& request = given->request;
  Command command =
      line.add("compare", "Make a page for judging two models blind, or score the judges' votes",
               "keel compare runs/base/final runs/chat/final --prompts prompts.jsonl --out test.html\n"
               "Then: keel compare --score test.key.json votes-*.json");
  command
      .argument("INPUT", request.systems, "Two models or files of answers; with --score, the judges' files")
      .argument("--score", given->score, "The key to score the judges' files against")
      .argument("--prompts", request.prompts, "A file, folder or glob of prompts; may be repeated")
      .argument("--out", given->out,
                "The page (default: comparison.html); with --score, a file for the votes as preference pairs")
      .argument("--key", given->key, "Its key (default: beside the page, as NAME.key.json)")
      .argument("--question", given->question, "What the judges are asked (default: Which answer is better?)")
      .argument("--split-by", request.split_by,
                "The field with the language (default: language, lang or the file)")
      .argument("--answer-field", request.answer_fields,
                "The field with a stored answer; repeat for the second")
      .argument("--match-by", request.matching.field, "The field that ties stored answers to prompts")
      .flag("--in-order", request.matching.in_order, "Or take the nth stored answer for the nth prompt")
      .flag("--no-chat", request.no_chat, "Continue the prompts even with a model that has a chat template");
  add_generation_flags(command, request.config, request.choice);
  add_device_flags(command, request.device).json(given->json).run([given] {
    given->score ? score(*given) : make_page(*given);
  });
}

}  // namespace keel
