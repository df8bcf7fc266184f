#include "judge/stored_answers.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

#include "base/console.h"
#include "base/encoding.h"
#include "base/error.h"
#include "text/dialogue/dialogue.h"

namespace keel {
namespace {

const std::vector<std::string> kAnswerFields = {"answer", "response", "output", "completion",
                                                "generated_text"};

using Matches = std::vector<const StoredAnswer*>;
using KeyOf = std::function<std::string(const Prompt&)>;

utf8proc_int32_t as_space(utf8proc_int32_t point, void* /*unused*/) {
  return (point >= '\t' && point <= '\r') || utf8proc_category(point) == UTF8PROC_CATEGORY_ZS ? ' ' : point;
}

// A form in which texts are equal although an editor, a web page or a spreadsheet has respelt one of them: in
// NFC and trimmed, with one space for each run of white space, no-break spaces included.
std::string folded(std::string_view text, int options = 0) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t count =
      utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | options), as_space, nullptr);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(bytes, std::free);
  // A language that is a file's name may be in any encoding.
  if (count == UTF8PROC_ERROR_INVALIDUTF8) return std::string(text);
  if (count < 0) fail("cannot normalize a text: {}", utf8proc_errmsg(count));
  std::string words;
  for (const char c : std::string_view(reinterpret_cast<const char*>(bytes), static_cast<size_t>(count))) {
    if (c != ' ' || (!words.empty() && words.back() != ' ')) words += c;
  }
  if (words.ends_with(' ')) words.pop_back();
  return words;
}

// Also "7" for "7.0", which pandas writes in a column that has gaps.
std::string folded_id(std::string_view id) {
  std::string plain = folded(id);
  if (plain.ends_with(".0") && plain.find_first_not_of("0123456789") == plain.size() - 2)
    plain.resize(plain.size() - 2);
  return plain;
}

std::optional<std::string> answer_in(const Record& record, const std::optional<std::string>& field) {
  std::vector<std::string> found;
  std::ranges::copy_if(kAnswerFields, std::back_inserter(found),
                       [&](const std::string& name) { return record.find(name) != nullptr; });
  if (field || record.find("generated.text") != nullptr) found = {field.value_or("generated.text")};
  if (found.size() > 1) {
    refuse("{}: both {} and {} may hold the answer; choose one with --answer-field", record.place,
           quote(found[0]), quote(found[1]));
  }
  if (found.empty() && is_dialogue(record.fields)) return last_answer(record);
  if (found.empty()) found = {record.find("text") != nullptr ? "text" : "answer"};
  if (record.find(found[0]) == nullptr) {
    refuse("{}: no {} field; found {}. Name the answer's with --answer-field", record.place, quote(found[0]),
           record.list_fields());
  }
  return record.text(found[0]);
}

// What tells equal prompts apart, in rising order of trust: two files may be numbered differently.
enum Detail : uint8_t { kId = 1, kLanguage = 2, kSystem = 4 };

std::string words_with(int details, const Prompt& prompt) {
  return fmt::format("{}\n{}\n{}\n{}", (details & kSystem) != 0 ? folded(prompt.system) : "",
                     (details & kLanguage) != 0 ? folded_name(language_of(prompt.record)) : "",
                     (details & kId) != 0 ? folded_id(id_of(prompt.record)) : "", folded(prompt.text));
}

// Gives prompts that have no answer yet the first free one with their key.
void match_on(const KeyOf& key_of, const std::vector<Prompt>& prompts, Matches& free, Matches& matches) {
  std::multimap<std::string, const StoredAnswer**> keyed;
  for (const StoredAnswer*& answer : free) keyed.emplace(key_of(answer->prompt), &answer);
  for (size_t i = 0; i < prompts.size() && !keyed.empty(); ++i) {
    if (matches[i] != nullptr) continue;
    const std::string key = key_of(prompts[i]);
    const auto found = keyed.lower_bound(key);
    if (found == keyed.end() || found->first != key) continue;
    matches[i] = std::exchange(*keyed.extract(found).mapped(), nullptr);
  }
  std::erase(free, nullptr);
}

// The value of a field, with the language where both sides give one, since translations share their ids.
KeyOf identity(const std::vector<Prompt>& prompts, const std::vector<StoredAnswer>& answers,
               const std::optional<std::string>& field) {
  const bool has_languages =
      !language_of(prompts[0].record).empty() && !language_of(answers[0].prompt.record).empty();
  KeyOf key_of = [=](const Prompt& prompt) {
    const Record& record = prompt.record;
    const std::string id = field ? record.required_text(*field, "Correct --match-by") : id_of(record);
    if (id.empty()) {
      refuse(
          "{}: has no id, and not every answer has its prompt; found {}. Name a field that both files have "
          "with --match-by, or the prompt's with --field, or pass --in-order",
          record.place, record.list_fields());
    }
    return folded_id(id) + (has_languages ? " " + folded_name(language_of(record)) : "");
  };
  std::map<std::string, const Prompt*> seen;
  const auto check = [&](const Prompt& prompt) {
    const auto [first, is_new] = seen.emplace(key_of(prompt), &prompt);
    if (is_new) return;
    refuse("{}: has the {} {} of {}; remove one, or name a field that tells them apart with --match-by",
           prompt.record.place, field.value_or("id"), quote(first->first), first->second->record.place);
  };
  std::ranges::for_each(prompts, check);
  seen.clear();
  std::ranges::for_each(answers, check, &StoredAnswer::prompt);
  return key_of;
}

void warn_of(const Path& file, std::string_view what, const std::vector<std::string>& places) {
  constexpr size_t kShown = 5;
  if (places.empty()) return;
  warn("{}: {}: {}, left out: {}{}", file, what, places.size(),
       fmt::join(std::span(places).first(std::min(places.size(), kShown)), ", "),
       places.size() > kShown ? ", ..." : "");
}

}  // namespace

std::string folded_name(std::string_view name) { return folded(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT); }

std::string id_of(const Record& record) {
  return record.label({"id", "prompt_id", "question_id", "custom_id"});
}

std::string language_of(const Record& record) { return record.label({"language", "lang"}); }

std::vector<StoredAnswer> read_answers(const Path& file, const std::optional<std::string>& field,
                                       const PromptFinder& finder) {
  const std::vector<std::string> columns = field ? std::vector(1, *field) : kAnswerFields;
  std::vector<StoredAnswer> answers;
  for (const Record& record : finder.records(file, columns)) {
    const std::optional<std::string> text = answer_in(record, field);
    answers.push_back({finder.find(record).value_or(Prompt{record, "", Json()}), text});
  }
  return answers;
}

Matches match_answers(const std::vector<Prompt>& prompts, const std::vector<StoredAnswer>& answers,
                      const Path& file, const Matching& matching) {
  const std::optional<std::string>& match_by = matching.field;
  Matches free;
  for (const StoredAnswer& answer : answers) free.push_back(&answer);
  Matches matches(prompts.size());
  const bool by_prompt = !match_by && std::ranges::none_of(answers, [](const StoredAnswer& answer) {
    return answer.prompt.text.empty();
  });
  if (matching.in_order) {
    if (answers.size() != prompts.size()) {
      refuse(
          "{}: has {} answers for {} prompts, and --in-order needs one each. A blank line is no answer; "
          "write a placeholder there",
          file, answers.size(), prompts.size());
    }
    matches = std::exchange(free, {});
  } else if (by_prompt) {
    for (int details = kSystem | kLanguage | kId; details >= 0; --details)
      match_on([&](const Prompt& prompt) { return words_with(details, prompt); }, prompts, free, matches);
  } else {
    match_on(identity(prompts, answers, match_by), prompts, free, matches);
  }
  const std::string basis = by_prompt ? "its text" : match_by.value_or("id");
  if (free.size() == answers.size()) {
    refuse(
        "{}: no answer matches a prompt by {}; compare {} with {}. --match-by names a field that they share",
        file, basis, answers[0].prompt.record.place, prompts[0].record.place);
  }
  std::vector<std::string> unanswered;
  for (size_t i = 0; i < prompts.size(); ++i) {
    if (matches[i] != nullptr && !matches[i]->text) matches[i] = nullptr;
    if (matches[i] == nullptr) unanswered.push_back(prompts[i].record.place);
  }
  std::vector<std::string> unasked;
  for (const StoredAnswer* answer : free) unasked.push_back(answer->prompt.record.place);
  warn_of(file, "prompts that it does not answer", unanswered);
  warn_of(file, "answers that match no prompt by " + basis, unasked);
  return matches;
}

}  // namespace keel
