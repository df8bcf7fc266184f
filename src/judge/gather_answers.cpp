#include "judge/gather_answers.h"

#include <algorithm>
#include <map>

#include "base/console.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/system.h"
#include "data/buffered_file.h"
#include "data/file_group.h"
#include "judge/answer_batch.h"
#include "judge/stored_answers.h"
#include "text/corpus/corpus_reader.h"
#include "text/corpus/file_kind.h"
#include "text/dialogue/turns.h"

namespace keel {
namespace {

struct System {
  std::string name;
  std::vector<StoredAnswer> stored;          // empty for a model
  std::vector<const StoredAnswer*> matches;  // for each prompt
};
using Systems = std::array<System, 2>;

// A mistyped file is not to be looked for on the hub.
bool names_file(const Path& name) {
  return !fs::is_directory(name) && (fs::exists(name) || !format_of_name(name).empty());
}

Systems read_systems(const ComparisonRequest& request, const PromptFinder& finder) {
  const std::vector<std::string>& fields = request.answer_fields;
  if (fields.size() > 2)
    refuse("--answer-field is given {} times; give one for both systems, or one each", fields.size());
  Systems systems;
  for (size_t i = 0; i < systems.size(); ++i) {
    systems[i].name = request.systems[i];
    if (!names_file(systems[i].name)) continue;
    const auto field = fields.empty() ? std::nullopt : std::optional(fields[std::min(i, fields.size() - 1)]);
    systems[i].stored = read_answers(systems[i].name, field, finder);
    if (field && request.systems[0] == request.systems[1]) systems[i].name += ":" + *field;
  }
  return systems;
}

// `languages` gets the name of each prompt's file, if there are several.
std::vector<Prompt> find_prompts(const ComparisonRequest& request, const PromptFinder& finder,
                                 const Systems& systems, std::vector<std::string>& languages) {
  std::vector<Prompt> prompts;
  if (!request.prompts.empty()) {
    const std::vector<Path> files = find_corpus_files(request.prompts, ".");
    for (const Path& file : files) {
      std::ranges::move(finder.read(file), std::back_inserter(prompts));
      const bool has_namesake = std::ranges::count(files, corpus_name(file), corpus_name) > 1;
      const std::string name =
          has_namesake ? corpus_name(fs::absolute(file).parent_path()) : corpus_name(file);
      languages.resize(prompts.size(), files.size() > 1 ? name : "");
    }
    return prompts;
  }
  const Record* lacking = nullptr;
  for (const System& system : systems) {
    const auto bare =
        std::ranges::find_if(system.stored, [](const auto& one) { return one.prompt.text.empty(); });
    if (bare != system.stored.end() && lacking == nullptr) lacking = &bare->prompt.record;
    if (system.stored.empty() || bare != system.stored.end()) continue;
    for (const StoredAnswer& answer : system.stored) prompts.push_back(answer.prompt);
    languages.resize(prompts.size());
    return prompts;
  }
  if (lacking == nullptr) refuse("two models need prompts to answer; give a file of them with --prompts");
  refuse("{}: has no prompt for the judges to read; found {}. Name its field with --field, or pass --prompts",
         lacking->place, lacking->list_fields());
}

void ask_models(const ComparisonRequest& request, const Systems& systems, const std::vector<Prompt>& prompts,
                std::vector<AnswerPair>& pairs) {
  if (!systems[0].stored.empty() && !systems[1].stored.empty()) return;
  ModelRunner runner(request.device);
  GenerationConfig config = request.config;
  if (!config.max_tokens) config.max_tokens = kAnswerTokens;
  std::array<std::optional<TextGenerator>, 2> generators;
  std::array<std::optional<AnswerBatch>, 2> batches;
  for (size_t i = 0; i < systems.size(); ++i) {
    if (!systems[i].stored.empty()) continue;
    TextGenerator& generator =
        generators[i].emplace(check_model(systems[i].name), config,
                              request.no_chat ? PromptMode::kContinue : PromptMode::kAnswerIfAble);
    note("{}: {}", systems[i].name,
         generator.answers() ? "answers through its chat template" : "continues each prompt as plain text");
    if (config.system && !generator.answers()) warn("{}: is not given --system", systems[i].name);
    batches[i].emplace(generator, runner, prompts, "generated");
  }
  const Path folder = cache_folder() / "answers";
  create_folder(folder);
  for (size_t i = 0; i < systems.size(); ++i) {
    if (!batches[i]) continue;
    auto pair = pairs.begin();
    batches[i]->run(folder / (batches[i]->fingerprint() + ".jsonl"),
                    [&](const Json& line) { (pair++)->answers[i] = line.at("generated").at("text"); });
  }
}

// Empty for a prompt alone.
std::string asked_dialogue(const Prompt& prompt, const std::optional<std::string>& usual_system) {
  Json dialogue = {{"messages", Json::array({make_turn("user", prompt.text)})}};
  const Json alone = dialogue;
  for (const char* key : {"messages", "tools", "documents", "chat_template_kwargs"}) {
    if (prompt.dialogue.contains(key)) dialogue[key] = prompt.dialogue[key];
  }
  Json& messages = dialogue["messages"];
  const std::string system = prompt.system.empty() ? usual_system.value_or("") : prompt.system;
  if (!system.empty() && messages[0]["role"] != "system")
    messages.insert(messages.begin(), make_turn("system", system));
  return dialogue == alone ? "" : json_line(dialogue);
}

}  // namespace

Comparison gather_answers(const ComparisonRequest& request) {
  if (request.matching.field && request.matching.in_order)
    refuse("--match-by and --in-order both tie answers to prompts; pass one of them");
  if (request.matching.in_order && request.choice.reading.skip_bad_records) {
    refuse(
        "--skip-bad-records would shift the answers that --in-order counts; repair the records, or use "
        "--match-by");
  }
  const PromptFinder finder(request.choice);
  Systems systems = read_systems(request, finder);
  std::vector<std::string> file_languages;
  const std::vector<Prompt> prompts = find_prompts(request, finder, systems, file_languages);
  for (System& system : systems) {
    if (!system.stored.empty())
      system.matches = match_answers(prompts, system.stored, system.name, request.matching);
  }

  std::map<std::string, std::string> spellings;  // of each language, the first
  std::vector<Prompt> asked;
  std::vector<AnswerPair> pairs;
  for (size_t i = 0; i < prompts.size(); ++i) {
    if (std::ranges::any_of(
            systems, [&](const System& one) { return !one.stored.empty() && one.matches[i] == nullptr; }))
      continue;
    const Record& record = prompts[i].record;
    AnswerPair& pair = pairs.emplace_back();
    pair.id = id_of(record);
    pair.prompt = prompts[i].text;
    pair.dialogue = asked_dialogue(prompts[i], request.config.system);
    pair.language = request.split_by
                        ? std::string(trimmed(record.required_text(*request.split_by, "Correct --split-by")))
                        : language_of(record);
    if (pair.language.empty()) pair.language = file_languages[i];
    for (size_t side = 0; side < systems.size(); ++side) {
      if (systems[side].stored.empty()) continue;
      const StoredAnswer& answer = *systems[side].matches[i];
      pair.answers[side] = *answer.text;
      if (pair.language.empty()) pair.language = language_of(answer.prompt.record);
    }
    pair.language = spellings.emplace(folded_name(pair.language), pair.language).first->second;
    asked.emplace_back(prompts[i]).record.fields = Json::object();
  }
  if (pairs.empty())
    refuse("{} and {} answer no prompt in common; check the files", systems[0].name, systems[1].name);
  ask_models(request, systems, asked, pairs);

  const auto alike = std::ranges::count_if(
      pairs, [](const AnswerPair& pair) { return trimmed(pair.answers[0]) == trimmed(pair.answers[1]); });
  if (alike > 0) warn("both systems give the same answer to {} of {} prompts", alike, pairs.size());
  return blind({systems[0].name, systems[1].name}, std::move(pairs));
}

}  // namespace keel
