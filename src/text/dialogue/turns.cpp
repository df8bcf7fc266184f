#include "text/dialogue/turns.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/encoding.h"
#include "base/json.h"
#include "base/search.h"
#include "base/strings.h"
#include "text/dialogue/fields.h"
#include "text/dialogue/tool_calls.h"
#include "text/dialogue/trained_turns.h"

namespace keel {
namespace {

constexpr std::string_view kHumanLabel = "### Human:";
constexpr std::string_view kAssistantLabel = "### Assistant:";
constexpr auto kPartTypes =
    std::to_array<std::string_view>({"text", "input_text", "output_text", "image", "image_url", "input_image",
                                     "audio", "input_audio", "video"});

std::string role_of(const Json& speaker, size_t number) {
  static const std::map<std::string, std::set<std::string>> other_names = {
      {"user", {"human", "prompter"}},
      {"assistant", {"gpt", "chatgpt", "bot", "model"}},
      {"tool", {"observation", "function", "function_response", "tool_response"}}};
  static const std::set<std::string> roles = {"system",        "developer", "user",         "assistant",
                                              "tool",          "ipython",   "tool_results", "environment",
                                              "function_call", "tool_call"};
  std::string name = lower_trimmed(string_in(speaker));
  if (roles.contains(name)) return name;
  for (const auto& [role, names] : other_names) {
    if (names.contains(name)) return role;
  }
  reject(R"(turn {} has the role {}. Use "system", "user", "assistant" or "tool")", number,
         excerpt(json_line(speaker)));
}

void append_text(Json& turn, const char* key, const std::string& text) {
  if (!turn[key].is_string()) turn[key] = "";
  turn[key].get_ref<std::string&>() += text;
}

// Leaves an assistant's reasoning under one key.
void read_reasoning(Json& turn, const std::string& name) {
  const std::string content(string_in(turn["content"]));
  std::string reasoning;
  for (const char* key : {"reasoning_content", "thinking", "reasoning", "thought", "thoughts"}) {
    // An empty one would hide the reasoning that is in the content.
    if (!first_filled(turn, {key}) && content.find("</think>") != kNone) turn.erase(key);
    if (!first_filled(turn, {key}) || turn[key].is_boolean()) continue;
    const std::string text = text_of(take_field(turn, key), fmt::format("{}'s {}", name, quote(key)));
    // Agents' logs repeat a part of the content there.
    if (std::string_view(key).starts_with("thought") && content.find(trimmed(text)) != kNone) continue;
    if (!reasoning.empty() && trimmed(reasoning) != trimmed(text))
      reject("{} has other reasoning in {} than in its other keys. Keep one", name, quote(key));
    reasoning = text;
  }
  if (!reasoning.empty()) {
    for (const char* key : {"thinking", "reasoning"}) turn.erase(key);
    turn["reasoning_content"] = reasoning;
  } else if (const auto key = first_filled(turn, {"reasoning_details", "thinking_blocks"})) {
    reject(R"({} has its reasoning in {} alone. Put its text in "reasoning_content", or remove it)", name,
           quote(*key));
  }
}

void add_turn(Json turn, const std::string& name, Json& messages) {
  if (turn["role"] == "assistant") {
    if (!first_filled(turn, {"content"}) && first_filled(turn, {"refusal"}))
      append_text(turn, "content", text_of(take_field(turn, "refusal"), name));
    read_reasoning(turn, name);
  } else if (turn["content"].is_null()) {
    turn["content"] = "";
  }
  messages.push_back(std::move(turn));
}

// A tool may answer with data, which templates write out themselves.
Json result_of(Json content, const std::string& name) {
  const auto is_part = [](const Json& item) {
    if (!has_field(item, "type")) return has_field(item, "text") && item.size() == 1;
    return std::ranges::count(kPartTypes, string_in(item["type"])) > 0;
  };
  const bool has_parts = content.is_array() && std::ranges::any_of(content, is_part);
  return has_parts || content.is_null() ? Json(text_of(content, name)) : std::move(content);
}

// Parts may be text, reasoning, calls or results. A result becomes a turn of its own, and cuts this one in
// two.
void add_parts(Json parts, Json turn, const std::string& name, Json& messages) {
  move_masks_to_turn(parts, turn, name);
  Json bare = turn;
  for (const char* key : {"tool_calls", "reasoning_content", "thinking", "reasoning"}) bare.erase(key);
  const size_t before = messages.size();
  for (Json& part : parts) {
    const std::string type = type_of_part(part);
    const bool is_assistants = turn["role"] == "assistant";
    if (is_assistants && (type == "thinking" || type == "reasoning")) {
      const std::optional<std::string> key =
          first_field(part, {"thinking", "reasoning", "text", "value", "content"});
      if (!key) reject("{} has a part of reasoning with no text. Remove it", name);
      append_text(turn, "thinking", text_of(part[*key], name));
    } else if (is_assistants && (type == "tool_use" || type == "tool_call")) {
      const std::optional<std::string> key = first_field(part, {"value", "tool_call"});
      add_calls(key ? take_field(part, *key) : std::move(part), name, turn);
    } else if (type == "tool_result") {
      if (first_filled(turn, {"content", "tool_calls", "thinking"}))
        add_turn(std::exchange(turn, bare), name, messages);
      Json result = {{"role", "tool"}, {"content", result_of(take_field(part, "content"), name)}};
      if (const auto id = first_field(part, {"tool_use_id", "tool_call_id"}))
        result["tool_call_id"] = part[*id];
      add_turn(std::move(result), name, messages);
    } else {
      append_text(turn, "content", text_of(Json::array({part}), name));
    }
  }
  if (messages.size() == before || turn != bare) add_turn(std::move(turn), name, messages);
}

// ms-swift writes each call as a turn of its own, which belongs to the assistant's turn before it.
void join_last_turns(Json& messages) {
  if (messages.size() < 2) return;
  Json& earlier = messages[messages.size() - 2];
  Json& later = messages.back();
  if (earlier["role"] != "assistant" || !has_same_mask(earlier, later)) return;
  for (Json& call : take_field(later, "tool_calls")) earlier["tool_calls"].push_back(std::move(call));
  messages.erase(messages.size() - 1);
}

void read_turn(Json given, size_t number, Json& messages) {
  const std::string name = fmt::format("turn {}", number);
  const std::optional<std::string> speaker = first_field(given, {"role", "from"});
  std::optional<std::string> words = first_filled(given, {"content", "value", "text"});
  if (!words) words = first_field(given, {"content", "value", "text"});
  const bool has_more = first_field(given, {"tool_calls", "toolCalls", "tool_call", "function_call",
                                            "function_calls", "reasoning_content", "thinking", "refusal"})
                            .has_value();
  if (!speaker || (!words && !given.contains("content") && !has_more)) {
    reject(R"({} is `{}`. Write it like {{"role": "user", "content": "..."}})", name,
           excerpt(json_line(given)));
  }
  const std::string role = role_of(take_field(given, *speaker), number);
  if (role == "user" && !words) reject("{} is the user's, and its text is null. Fill it in", name);
  const bool is_call = role.ends_with("_call");
  Json content = words ? take_field(given, *words) : Json();
  Json turn = {{"role", is_call ? "assistant" : role}, {"content", nullptr}};
  for (const auto& [key, value] : given.items()) {
    if (!value.is_null() && !turn.contains(key)) turn[key] = std::move(value);
  }
  read_calls(turn, name);
  if (is_call) {
    add_calls(std::move(content), name, turn);
  } else if (is_result(turn)) {
    turn["content"] = result_of(std::move(content), name);
  } else if (content.is_array()) {
    return add_parts(std::move(content), std::move(turn), name, messages);
  } else if (!content.is_null()) {
    turn["content"] = text_of(content, name);
  }
  add_turn(std::move(turn), name, messages);
  if (role == "tool_call") join_last_turns(messages);
}

// What stands before the first label is the system's turn.
void add_labelled_text(std::string_view text, Json& messages) {
  size_t human = text.find(kHumanLabel);
  size_t assistant = text.find(kAssistantLabel);
  const char* role = "system";
  for (size_t begin = 0;;) {
    const size_t end = std::min(human, assistant);
    const std::string_view content = trimmed(text.substr(begin, end - begin));
    if (begin > 0 || !content.empty()) messages.push_back(make_turn(role, content));
    if (end == kNone) return;
    const bool is_human = end == human;
    const std::string_view label = is_human ? kHumanLabel : kAssistantLabel;
    role = is_human ? "user" : "assistant";
    begin = end + label.size();
    (is_human ? human : assistant) = text.find(label, begin);
  }
}

}  // namespace

Json make_turn(const char* role, std::string_view content) { return {{"role", role}, {"content", content}}; }

bool is_result(const Json& turn) {
  const Json& role = turn.at("role");
  return role == "tool" || role == "tool_results" || role == "ipython" || role == "environment";
}

bool is_labelled_text(const Json& value) { return contains(string_in(value), kHumanLabel); }

void add_turns(Json value, const std::string& field, Json& messages) {
  if (is_labelled_text(value) && !trimmed(string_in(value)).starts_with('['))
    return add_labelled_text(string_in(value), messages);
  value = unpacked(std::move(value), field);
  if (value.is_object() && holds_turns(value)) value = Json::array({value});
  if (!value.is_array()) {
    reject(R"({} is `{}`. Make it a list of turns, or text like "{} ... {} ...")", quote(field),
           excerpt(json_line(value)), kHumanLabel, kAssistantLabel);
  }
  size_t number = messages.size();
  for (Json& turn : value) read_turn(std::move(turn), ++number, messages);
}

bool holds_turns(const Json& value) {
  if (value.is_object()) {
    return first_field(value, {"role", "from"}) &&
           first_field(value, {"content", "value", "tool_calls", "function_call"});
  }
  if (!value.is_string())
    return value.is_array() && !value.empty() && value[0].is_object() && holds_turns(value[0]);
  try {
    return trimmed(string_in(value)).starts_with('[') && holds_turns(parse_json(string_in(value), ""));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace keel
