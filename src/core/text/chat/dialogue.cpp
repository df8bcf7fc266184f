#include "core/text/chat/dialogue.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>

#include "core/base/json.h"
#include "core/base/search.h"
#include "core/text/corpus/corpus_reader.h"
#include "core/text/corpus/text_format.h"

namespace keel {
namespace {

constexpr std::string_view kHumanLabel = "### Human:";
constexpr std::string_view kAssistantLabel = "### Assistant:";

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw BadRecord(fmt::format(format, std::forward<Args>(args)...));
}

// Null counts as absent, since a table gives every record every column.
bool has(const Json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}

std::optional<std::string> first_of(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (has(object, key)) return key;
  }
  return std::nullopt;
}

Json take(Json& object, const std::string& key) {
  if (!object.contains(key)) return {};
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

// A cell of CSV, or a column with no fixed shape, holds a list or an object as its JSON.
Json unpacked(Json value, const std::string& name) {
  if (!value.is_string()) return value;
  const std::string_view text = trimmed(value.get_ref<const std::string&>());
  if (text.empty()) return {};
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  try {
    return parse_json(text, name);
  } catch (const InputError&) {
    reject("{} is text that is not valid JSON: `{}`. Write it with json.dumps", quote(name), excerpt(text));
  }
}

// A string, or a list of parts that are all text.
std::string text_of(const Json& value, const std::string& name) {
  if (value.is_null()) return {};
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) reject("{} is `{}`, not text. Repair the record", name, excerpt(json_line(value)));
  std::string text;
  for (const Json& part : value) {
    const Json& piece = part.contains("text") ? part["text"] : part;
    if (!piece.is_string()) {
      reject("{} has the part `{}`, and Keel trains on text alone. Remove it", name,
             excerpt(json_line(part)));
    }
    text += piece.get_ref<const std::string&>();
  }
  return text;
}

Json message(const char* role, std::string_view content) { return {{"role", role}, {"content", content}}; }

std::string role_of(const Json& speaker, size_t number) {
  static const std::map<std::string, std::string> roles = {{"system", "system"},
                                                           {"developer", "developer"},
                                                           {"user", "user"},
                                                           {"human", "user"},
                                                           {"prompter", "user"},
                                                           {"assistant", "assistant"},
                                                           {"gpt", "assistant"},
                                                           {"chatgpt", "assistant"},
                                                           {"bot", "assistant"},
                                                           {"model", "assistant"},
                                                           {"tool", "tool"},
                                                           {"observation", "tool"},
                                                           {"function", "tool"},
                                                           {"function_response", "tool"},
                                                           {"ipython", "ipython"},
                                                           {"function_call", "function_call"},
                                                           {"tool_results", "tool_results"}};
  std::string name(speaker.is_string() ? trimmed(speaker.get_ref<const std::string&>()) : "");
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (const auto found = roles.find(name); found != roles.end()) return found->second;
  reject(R"(turn {} has the role {}. Use "system", "user", "assistant" or "tool")", number,
         excerpt(json_line(speaker)));
}

// ShareGPT has a turn whose text is one call, or a list of them.
void make_tool_calls(Json& turn, const std::string& name) {
  Json calls = unpacked(take(turn, "content"), name);
  if (!calls.is_array()) calls = Json::array({calls});
  for (Json& call : calls) {
    if (!call.contains("name")) reject(R"({} is a call with no "name". Add it)", name);
    call = Json{{"type", "function"}, {"function", call}};
  }
  turn.update(message("assistant", ""));
  turn["tool_calls"] = std::move(calls);
}

Json read_turn(Json given, size_t number) {
  const std::string name = fmt::format("turn {}", number);
  const std::optional<std::string> speaker = first_of(given, {"role", "from"});
  const std::optional<std::string> words = first_of(given, {"content", "value", "text"});
  if (!speaker || (!words && !given.contains("content") && !has(given, "tool_calls"))) {
    reject(R"({} is `{}`. Write it like {{"role": "user", "content": "..."}})", name,
           excerpt(json_line(given)));
  }
  const std::string role = role_of(take(given, *speaker), number);
  Json content = words ? take(given, *words) : Json();
  // A tool may answer with data, which templates write out themselves.
  const bool is_data = (role.starts_with("tool") || role == "ipython" || role == "function_call") &&
                       !content.is_null() &&
                       !(content.is_array() && !content.empty() && content[0].contains("text"));
  Json turn = {{"role", role}, {"content", is_data ? std::move(content) : Json(text_of(content, name))}};
  for (const auto& [key, value] : given.items()) {
    if (value.is_null()) continue;
    Json kept = key == "tool_calls" ? unpacked(std::move(value), key) : std::move(value);
    if (key == "tool_calls" && !kept.is_null() && !kept.is_array())
      reject(R"({} has "tool_calls" that are not a list. Repair the record)", name);
    if (key != "tool_calls" || !kept.empty()) turn[key] = std::move(kept);
  }
  if (role == "function_call") make_tool_calls(turn, name);
  return turn;
}

bool is_labelled_text(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().find(kHumanLabel) != kNone;
}

// What stands before the first label is the system's turn.
void add_labelled_text(std::string_view text, Json& messages) {
  size_t human = text.find(kHumanLabel);
  size_t assistant = text.find(kAssistantLabel);
  const char* role = "system";
  for (size_t begin = 0;;) {
    const size_t end = std::min(human, assistant);
    const std::string_view content = trimmed(text.substr(begin, end - begin));
    if (begin > 0 || !content.empty()) messages.push_back(message(role, content));
    if (end == kNone) return;
    const bool is_human = end == human;
    const std::string_view label = is_human ? kHumanLabel : kAssistantLabel;
    role = is_human ? "user" : "assistant";
    begin = end + label.size();
    (is_human ? human : assistant) = text.find(label, begin);
  }
}

void add_turns(Json value, const std::string& field, Json& messages) {
  const auto starts_like_list = [&] { return trimmed(value.get_ref<const std::string&>()).starts_with('['); };
  if (is_labelled_text(value) && !starts_like_list()) {
    add_labelled_text(value.get_ref<const std::string&>(), messages);
    return;
  }
  value = unpacked(std::move(value), field);
  if (!value.is_array()) {
    reject(R"({} is `{}`. Make it a list of turns, or text like "{} ... {} ...")", quote(field),
           excerpt(json_line(value)), kHumanLabel, kAssistantLabel);
  }
  for (Json& turn : value) messages.push_back(read_turn(std::move(turn), messages.size() + 1));
}

// A list of turns, or its JSON as a cell of CSV holds it.
bool holds_turns(const Json& value) {
  if (!value.is_string()) {
    return value.is_array() && !value.empty() && first_of(value[0], {"role", "from"}) &&
           first_of(value[0], {"content", "value", "tool_calls"});
  }
  try {
    const auto& text = value.get_ref<const std::string&>();
    return text.starts_with("[{") && holds_turns(parse_json(text, ""));
  } catch (const InputError&) {
    return false;
  }
}

// One side of a pair of fields: its text, or turns of its own.
void add_side(Json& record, const std::string& field, const char* role, Json& messages) {
  Json value = take(record, field);
  if (holds_turns(value)) {
    add_turns(std::move(value), field, messages);
  } else if (!value.is_null()) {
    messages.push_back(message(role, text_of(value, quote(field))));
  }
}

void add_alpaca(Json& record, Json& messages) {
  for (const Json& pair : unpacked(take(record, "history"), "history")) {
    if (!pair.is_array() || pair.size() != 2)
      reject(R"("history" is not a list of [question, answer] pairs. Repair the record)");
    messages.push_back(message("user", text_of(pair[0], "\"history\"")));
    messages.push_back(message("assistant", text_of(pair[1], "\"history\"")));
  }
  std::string request = text_of(take(record, "instruction"), "\"instruction\"");
  if (const std::optional<std::string> field = first_of(record, {"input", "context"})) {
    const std::string input = text_of(take(record, *field), quote(*field));
    if (!trimmed(input).empty()) request += (request.empty() ? "" : "\n\n") + input;
  }
  messages.push_back(message("user", request));
  add_side(record, first_of(record, {"output", "response"}).value_or("output"), "assistant", messages);
}

std::optional<std::string> field_of_turns(const Json& record) {
  return first_of(record, {"messages", "conversations", "conversation"});
}

// A table's empty cell is null, and then the input may hold the whole request.
bool is_alpaca(const Json& record) {
  return has(record, "instruction") || (record.contains("instruction") && has(record, "output"));
}

bool is_completion(const Json& record) { return has(record, "prompt") && has(record, "completion"); }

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
    add_turns(take(record, fields[0]), fields[0], messages);
    return;
  }
  // As in Alpaca, all but the last are the user's.
  std::string request;
  for (const std::string& field : std::span(fields).first(fields.size() - 1)) {
    const std::string part = text_of(take(record, field), quote(field));
    request += (request.empty() || part.empty() ? "" : "\n\n") + part;
  }
  messages.push_back(message("user", request));
  add_side(record, fields.back(), "assistant", messages);
}

void add_known_layout(Json& record, Json& messages) {
  if (const std::optional<std::string> field = field_of_turns(record)) {
    add_turns(take(record, *field), *field, messages);
  } else if (is_alpaca(record)) {
    add_alpaca(record, messages);
  } else if (is_completion(record)) {
    add_side(record, "prompt", "user", messages);
    add_side(record, "completion", "assistant", messages);
  } else if (has(record, "text")) {
    add_turns(take(record, "text"), "text", messages);
  } else {
    reject(
        R"(is no dialogue: it has no "messages", "conversations", "instruction" or "text" field; found {}. )"
        "Name the field with the turns, or the user's field and the assistant's",
        list_keys(record));
  }
}

}  // namespace

bool is_dialogue(const Json& record) {
  return record.is_array() || field_of_turns(record) || is_alpaca(record) || is_completion(record) ||
         (has(record, "text") && is_labelled_text(record["text"]));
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
  if (const auto field = first_of(record, {"system", "system_prompt"});
      field && messages[0]["role"] != "system") {
    const std::string system = text_of(take(record, *field), quote(*field));
    if (!system.empty()) messages.insert(messages.begin(), message("system", system));
  }
  record["messages"] = std::move(messages);
  for (const std::string key : {"tools", "documents", "chat_template_kwargs"}) {
    Json value = unpacked(take(record, key), key);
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
