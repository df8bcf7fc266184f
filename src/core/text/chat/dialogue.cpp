#include "core/text/chat/dialogue.h"

#include <optional>
#include <span>

#include "core/base/json.h"
#include "core/text/chat/turns.h"
#include "core/text/corpus/text_format.h"

namespace keel {
namespace {

constexpr size_t kMostTurns = 4096;

// One side of a pair of fields: its text, or turns of its own.
void add_side(Json& record, const std::string& field, const char* role, Json& messages) {
  Json value = take_field(record, field);
  if (holds_turns(value)) {
    add_turns(std::move(value), field, messages);
  } else if (!value.is_null()) {
    messages.push_back(make_turn(role, text_of(value, quote(field))));
  }
}

void add_alpaca(Json& record, Json& messages) {
  for (const Json& pair : unpacked(take_field(record, "history"), "history")) {
    if (!pair.is_array() || pair.size() != 2)
      reject(R"("history" is not a list of [question, answer] pairs. Repair the record)");
    messages.push_back(make_turn("user", text_of(pair[0], "\"history\"")));
    messages.push_back(make_turn("assistant", text_of(pair[1], "\"history\"")));
  }
  const bool has_instruction = has_field(record, "instruction");
  std::string request = text_of(take_field(record, "instruction"), "\"instruction\"");
  if (const std::optional<std::string> field = first_field(record, {"input", "context"})) {
    const std::string input = text_of(take_field(record, *field), quote(*field));
    if (!trimmed(input).empty()) request += (request.empty() ? "" : "\n\n") + input;
  }
  if (!has_instruction && request.empty()) reject(R"("instruction" and "input" are both empty. Fill one in)");
  messages.push_back(make_turn("user", request));
  add_side(record, first_field(record, {"output", "response"}).value_or("output"), "assistant", messages);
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

std::string list_keys(const Json& record) {
  constexpr size_t kMostKeys = 12;
  std::string keys;
  size_t count = 0;
  for (const auto& [key, value] : record.items()) {
    if (count++ < kMostKeys && !value.is_null()) keys += (keys.empty() ? "" : ", ") + quote(key);
  }
  return keys.empty() ? "none" : keys;
}

void add_chosen_fields(Json& record, const std::vector<std::string>& fields, Json& messages) {
  for (const std::string& field : fields) {
    if (!record.contains(field))
      reject("no {} field; found {}. Correct the list of fields", quote(field), list_keys(record));
  }
  if (fields.size() == 1) {
    add_turns(take_field(record, fields[0]), fields[0], messages);
    return;
  }
  // As in Alpaca, all but the last are the user's.
  std::string request;
  for (const std::string& field : std::span(fields).first(fields.size() - 1)) {
    const std::string part = text_of(take_field(record, field), quote(field));
    request += (request.empty() || part.empty() ? "" : "\n\n") + part;
  }
  messages.push_back(make_turn("user", request));
  add_side(record, fields.back(), "assistant", messages);
}

void add_known_layout(Json& record, Json& messages) {
  if (const std::optional<std::string> field = field_of_turns(record)) {
    add_turns(take_field(record, *field), *field, messages);
  } else if (is_alpaca(record)) {
    add_alpaca(record, messages);
  } else if (is_completion(record)) {
    if (!has_field(record, "prompt")) reject(R"("prompt" is empty. Fill it in)");
    add_side(record, "prompt", "user", messages);
    add_side(record, "completion", "assistant", messages);
  } else if (has_field(record, "text")) {
    add_turns(take_field(record, "text"), "text", messages);
  } else {
    reject(
        R"(is no dialogue: it has no "messages", "conversations", "instruction" or "text" field, nor "prompt" )"
        R"(and "completion"; found {}. )"
        "Name the field with the turns, or the user's field and the assistant's",
        list_keys(record));
  }
}

}  // namespace

bool is_dialogue(const Json& record) {
  return record.is_array() || field_of_turns(record) || is_alpaca(record) || is_completion(record) ||
         (has_field(record, "text") && is_labelled_text(record["text"]));
}

Json read_dialogue(Json record, const std::vector<std::string>& fields) {
  if (!record.is_object()) record = Json{{record.is_array() ? "messages" : "text", std::move(record)}};
  Json messages = Json::array();
  if (fields.empty() || fields == CorpusOptions().fields) {
    add_known_layout(record, messages);
  } else {
    add_chosen_fields(record, fields, messages);
  }
  if (messages.empty()) reject("is a dialogue with no turns. Remove it");
  if (const auto field = first_field(record, {"system", "system_prompt"});
      field && messages[0]["role"] != "system") {
    const std::string system = text_of(take_field(record, *field), quote(*field));
    if (!system.empty()) messages.insert(messages.begin(), make_turn("system", system));
  }
  if (messages.size() > kMostTurns)
    reject("has {} turns, and a dialogue may have at most {}. Cut it into parts", messages.size(),
           kMostTurns);
  record["messages"] = std::move(messages);
  for (const std::string key : {"tools", "documents", "chat_template_kwargs"}) {
    Json value = unpacked(take_field(record, key), key);
    if (value.empty()) continue;
    const bool is_table = key == "chat_template_kwargs";
    if (is_table ? !value.is_object() : !value.is_array())
      reject("{} is not {}. Repair or remove it", quote(key), is_table ? "an object" : "a list");
    record[key] = std::move(value);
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
