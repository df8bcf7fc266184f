#include "core/text/chat/turns.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/base/json.h"
#include "core/base/search.h"
#include "core/text/corpus/text_format.h"

namespace keel {
namespace {

constexpr std::string_view kHumanLabel = "### Human:";
constexpr std::string_view kAssistantLabel = "### Assistant:";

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
  Json calls = unpacked(take_field(turn, "content"), name);
  if (!calls.is_array()) calls = Json::array({calls});
  for (Json& call : calls) {
    if (!call.contains("name")) reject(R"({} is a call with no "name". Add it)", name);
    call = Json{{"type", "function"}, {"function", call}};
  }
  turn.update(make_turn("assistant", ""));
  turn["tool_calls"] = std::move(calls);
}

Json read_turn(Json given, size_t number) {
  const std::string name = fmt::format("turn {}", number);
  const std::optional<std::string> speaker = first_field(given, {"role", "from"});
  const std::optional<std::string> words = first_field(given, {"content", "value", "text"});
  if (!speaker || (!words && !given.contains("content") && !has_field(given, "tool_calls"))) {
    reject(R"({} is `{}`. Write it like {{"role": "user", "content": "..."}})", name,
           excerpt(json_line(given)));
  }
  const std::string role = role_of(take_field(given, *speaker), number);
  if (role == "user" && !words) reject("{} is the user's, and its text is null. Fill it in", name);
  Json content = words ? take_field(given, *words) : Json();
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

bool has_field(const Json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}

std::optional<std::string> first_field(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (has_field(object, key)) return key;
  }
  return std::nullopt;
}

Json take_field(Json& object, const std::string& key) {
  if (!object.contains(key)) return {};
  Json value = std::move(object[key]);
  object.erase(key);
  return value;
}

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

Json make_turn(const char* role, std::string_view content) { return {{"role", role}, {"content", content}}; }

bool is_labelled_text(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().find(kHumanLabel) != kNone;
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

bool holds_turns(const Json& value) {
  if (!value.is_string()) {
    return value.is_array() && !value.empty() && first_field(value[0], {"role", "from"}) &&
           first_field(value[0], {"content", "value", "tool_calls"});
  }
  try {
    const auto& text = value.get_ref<const std::string&>();
    return trimmed(text).starts_with('[') && holds_turns(parse_json(text, ""));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace keel
