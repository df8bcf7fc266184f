#include "text/dialogue/dialogue.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include "base/encoding.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/corpus/dialogue_fields.h"
#include "text/corpus/file_kind.h"
#include "text/dialogue/fields.h"
#include "text/dialogue/tool_calls.h"
#include "text/dialogue/trained_turns.h"
#include "text/dialogue/turns.h"

namespace keel {
namespace {

constexpr size_t kMostTurns = 4096;

// Spreadsheets and people give these other capitals, or blanks.
void fold_known_keys(Json& record, const std::vector<std::string>& fields) {
  static const std::set<std::string> others = {
      "system_prompt", "functions", "documents", "reasoning", "reasoning_content",
      "thinking",      "label",     "kto_tag",   "chosen",    "rejected",
      "image",         "images",    "audio",     "video"};
  std::vector<std::string> keys;
  for (const auto& item : record.items()) keys.push_back(item.key());
  for (const std::string& key : keys) {
    const std::string folded = lower_trimmed(key);
    if (folded == key || (std::ranges::count(kDialogueFields, folded) == 0 && !others.contains(folded)) ||
        has_field(record, folded) || std::ranges::count(fields, key) > 0)
      continue;
    Json value = take_field(record, key);
    record[folded] = std::move(value);
  }
}

// One side of a pair of fields: its text, or turns of its own. With `is_text`, a string is never read as
// turns.
void add_side(Json& record, const std::string& field, const char* role, Json& messages,
              bool is_text = false) {
  Json value = take_field(record, field);
  if (value.is_null()) return;
  if (value == Json::array()) value = "";
  if (value.is_array() && value.size() > 1 && value[0].is_string() && value[1].is_string())
    reject("{} is a list of several texts, such as a better and a worse answer. Keep one", quote(field));
  if (value.is_object() && !holds_turns(value))
    reject("{} is `{}`, not text. Repair the record", quote(field), excerpt(json_line(value)));
  if ((is_text && value.is_string()) || !holds_turns(value))
    value = Json::array({{{"role", role}, {"content", std::move(value)}}});
  add_turns(std::move(value), field, messages);
}

// The turns so far are a prompt, and are not trained. Some data sets repeat them before the answer. An answer
// to plain text may well be JSON that looks like turns.
void add_completion(Json& record, const std::string& field, Json& messages, bool follows_text) {
  auto& turns = messages.get_ref<Json::array_t&>();
  auto prompt = std::ssize(turns);
  add_side(record, field, "assistant", messages, follows_text && field != "chosen" && field != "rejected");
  const auto completion = turns.begin() + prompt;
  if (prompt > 0 && completion != turns.end()) {
    const Json& last = completion[-1];
    if (std::ssize(turns) > 2 * prompt && std::equal(turns.begin(), completion, completion)) {
      turns.erase(completion, completion + prompt);
    } else if (const auto again = std::find(completion, turns.end(), last);
               prompt == 1 && again != turns.end()) {
      prompt = again - completion + 1;
      turns.erase(turns.begin());
    } else if ((*completion)["role"] == "system" || (*completion)["role"] == last["role"]) {
      reject(
          "{} starts with a turn of the role {}, which cannot follow the prompt. Join the two as "
          "\"messages\"",
          quote(field), json_line((*completion)["role"]));
    }
  }
  for (Json& turn : std::span(turns).first(prompt)) {
    if (turn["role"] == "assistant") turn["weight"] = 0;
  }
}

void add_history(Json& record, Json& messages) {
  for (const Json& pair : unpacked(take_field(record, "history"), "history")) {
    if (!pair.is_array() || pair.size() != 2)
      reject(R"("history" is not a list of [question, answer] pairs. Repair the record)");
    messages.push_back(make_turn("user", text_of(pair[0], "\"history\"")));
    messages.push_back(make_turn("assistant", text_of(pair[1], "\"history\"")));
  }
}

// A flat record has the reasoning of its answer in a column of its own.
void add_reasoning(Json& record, Json& messages) {
  const auto field = first_filled(record, {"reasoning_content", "thinking", "reasoning"});
  if (!field || !record[*field].is_string() || messages.empty() || messages.back()["role"] != "assistant")
    return;
  // Some data sets say there whether, or how hard, the model was to reason.
  static const std::set<std::string> modes = {"on", "off", "low", "medium", "high", "true", "false"};
  if (modes.contains(lower_trimmed(string_in(record[*field])))) return;
  const std::string reasoning = take_field(record, *field);
  Json& answer = messages.back();
  if (!answer.contains("reasoning_content") && !contains(text_of(answer["content"], ""), trimmed(reasoning)))
    answer["reasoning_content"] = reasoning;
}

void add_alpaca(Json& record, Json& messages) {
  add_history(record, messages);
  const bool has_instruction = has_field(record, "instruction");
  std::string request = text_of(take_field(record, "instruction"), "\"instruction\"");
  std::string earlier;
  for (const char* field : {"input", "context"}) {
    const std::string input = text_of(take_field(record, field), quote(field));
    if (!trimmed(input).empty() && input != earlier) request += (request.empty() ? "" : "\n\n") + input;
    earlier = input;
  }
  if (!has_instruction && request.empty()) reject(R"("instruction" and "input" are both empty. Fill one in)");
  messages.push_back(make_turn("user", request));
  if (first_filled(record, {"output"}) && first_filled(record, {"response"}) &&
      record["output"] != record["response"])
    reject(
        R"(has one answer in "output" and another in "response". Name the fields of the question and the answer)");
  const std::optional<std::string> answer = first_filled(record, {"output", "response", "completion"});
  add_side(record, answer.value_or(has_field(record, "output") ? "output" : "response"), "assistant",
           messages, /*is_text=*/true);
  add_reasoning(record, messages);
}

std::optional<std::string> field_of_turns(const Json& record) {
  return first_field(record, {"messages", "conversations", "conversation"});
}

// A table's empty cell is null, and then the input may hold the whole request.
bool is_alpaca(const Json& record) {
  return has_field(record, "instruction") || (record.contains("instruction") && has_field(record, "output"));
}

bool is_completion(const Json& record) {
  return record.contains("prompt") && record.contains("completion") &&
         first_field(record, {"prompt", "completion"});
}

void add_chosen_fields(Json& record, const std::vector<std::string>& fields, Json& messages) {
  for (const std::string& field : fields) {
    if (!record.contains(field))
      reject("no {} field; found {}. Correct the list of fields", quote(field), list_keys(record));
  }
  if (fields.size() == 1) return add_turns(take_field(record, fields[0]), fields[0], messages);
  if (fields.size() == 2 && holds_turns(record[fields[0]])) {
    add_side(record, fields[0], "user", messages);
    add_completion(record, fields[1], messages, /*follows_text=*/false);
    return;
  }
  // As ms-swift and ChatGLM have it. In a table of the user's own, such a column may be anything.
  if (fields.back() == "response" || fields.back() == "output") add_history(record, messages);
  // As in Alpaca, all but the last are the user's.
  std::string request;
  for (const std::string& field : std::span(fields).first(fields.size() - 1)) {
    const std::string part = text_of(take_field(record, field), quote(field));
    request += (request.empty() || part.empty() ? "" : "\n\n") + part;
  }
  messages.push_back(make_turn("user", request));
  add_completion(record, fields.back(), messages, /*follows_text=*/true);
  if (first_filled(record, {"reasoning_content"})) add_reasoning(record, messages);
}

// Such a field is harmless where it only repeats what the turns say.
void refuse_unread_text(const Json& record, std::initializer_list<const char*> fields, const Json& messages) {
  for (const char* field : fields) {
    if (!first_filled(record, {field})) continue;
    Json first = record[field];
    while (first.is_array() && !first.empty()) first = Json(first[0]);
    if (first.contains("content")) first = Json(first["content"]);
    if (!first.is_string() || first == "[]") continue;
    const auto says_it = [&](const Json& turn) {
      return turn["content"].is_string() && contains(string_in(turn["content"]), trimmed(string_in(first)));
    };
    if (std::ranges::none_of(messages, says_it))
      reject("has text in {} that its turns lack. Move it into them, or name the fields to read",
             quote(field));
  }
}

void add_known_layout(Json& record, Json& messages) {
  if (const std::optional<std::string> field = field_of_turns(record)) {
    add_turns(take_field(record, *field), *field, messages);
    refuse_unread_text(record, {"history"}, messages);
    add_reasoning(record, messages);
  } else if (is_alpaca(record)) {
    add_alpaca(record, messages);
  } else if (is_completion(record)) {
    if (!has_field(record, "prompt")) reject(R"("prompt" is empty. Fill it in)");
    add_history(record, messages);
    const bool is_text = !holds_turns(record["prompt"]);
    add_side(record, "prompt", "user", messages);
    add_completion(record, "completion", messages, is_text);
    refuse_unread_text(record, {"input", "context"}, messages);
    add_reasoning(record, messages);
  } else if (has_field(record, "text")) {
    add_turns(take_field(record, "text"), "text", messages);
  } else {
    refuse_preference_pair(record, prompt_field_of(record));
    reject(
        R"(is no dialogue: it has no "messages", "conversations", "instruction" or "text" field, nor "prompt" )"
        R"(and "completion"; found {}. )"
        "Name the field with the turns, or the user's field and the assistant's",
        list_keys(record));
  }
}

void add_system(Json& record, Json& messages) {
  for (const char* field : {"system", "system_prompt", "system_message", "system_instruction", "developer"}) {
    const std::string system = text_of(take_field(record, field), quote(field));
    if (messages[0]["role"] != "system" && messages[0]["role"] != "developer") {
      if (!system.empty()) messages.insert(messages.begin(), make_turn("system", system));
    } else if (trimmed(text_of(messages[0]["content"], "")).empty()) {
      if (!system.empty()) messages[0]["content"] = system;
    } else if (!contains(text_of(messages[0]["content"], ""), trimmed(system))) {
      reject("has a system's turn, and other text in {}. Keep one of them", quote(field));
    }
  }
}

}  // namespace

bool is_dialogue(const Json& record) {
  return record.is_array() || field_of_turns(record) || is_alpaca(record) || is_completion(record) ||
         (has_field(record, "text") && is_labelled_text(record["text"]));
}

bool holds_dialogues(const Path& file, CorpusOptions options) {
  if (options.format != "auto" || options.fields != CorpusOptions().fields) return false;
  if (const std::string format = format_of_name(file); format.empty() || format == "text") return false;
  options.skip_bad_records = options.dialogues = true;
  const std::unique_ptr<CorpusReader> reader = open_corpus(file, options);
  const std::unique_ptr<CorpusChunk> chunk = reader->next();
  if (!chunk) return false;
  std::optional<bool> found;
  chunk->parse([&](const Document& document) {
    if (found) return;
    const Json record = parse_json(document.text, file.native());
    found = is_dialogue(record) && !record.contains("text");
  });
  return found.value_or(false);
}

std::string list_keys(const Json& record) {
  constexpr size_t kMostKeys = 12;
  std::string keys;
  size_t count = 0;
  for (const auto& [key, value] : record.items()) {
    if (count++ < kMostKeys && !value.is_null()) keys += (keys.empty() ? "" : ", ") + quote(key);
  }
  return keys.empty() ? "none" : keys;
}

std::string prompt_field_of(const Json& record) {
  return first_field(record,
                     {"prompt", "conversations", "conversation", "messages", "instruction", "question"})
      .value_or("prompt");
}

Json read_dialogue(Json record, const std::vector<std::string>& fields) {
  if (!record.is_object()) record = Json{{record.is_array() ? "messages" : "text", std::move(record)}};
  fold_known_keys(record, fields);
  Json messages = Json::array();
  if (fields.empty() || fields == CorpusOptions().fields) {
    add_known_layout(record, messages);
  } else {
    add_chosen_fields(record, fields, messages);
  }
  if (messages.empty()) reject("is a dialogue with no turns. Remove it");
  add_system(record, messages);
  if (messages.size() > kMostTurns)
    reject("has {} turns, and a dialogue may have at most {}. Cut it into parts", messages.size(),
           kMostTurns);
  record["messages"] = std::move(messages);
  read_tools(record);
  for (const std::string key : {"documents", "chat_template_kwargs"}) {
    Json value = unpacked(take_field(record, key), key);
    if (value.empty()) continue;
    const bool is_table = key == "chat_template_kwargs";
    if (is_table ? !value.is_object() : !value.is_array())
      reject("{} is not {}. Repair or remove it", quote(key), is_table ? "an object" : "a list");
    record[key] = std::move(value);
  }
  if (record.value("enable_thinking", Json()).is_boolean()) {
    Json wanted = take_field(record, "enable_thinking");
    record["chat_template_kwargs"].emplace("enable_thinking", std::move(wanted));
  }
  return record;
}

Json without_answer(Json dialogue) {
  Json& messages = dialogue.at("messages");
  while (!messages.empty() && messages.back().at("role") == "assistant") messages.erase(messages.size() - 1);
  if (messages.empty()) reject("is a dialogue with nothing to answer. Give it a user's turn");
  return dialogue;
}

}  // namespace keel
