#include "text/dialogue/tool_calls.h"

#include <map>

#include "base/encoding.h"
#include "base/json.h"
#include "base/search.h"
#include "text/dialogue/chat_format.h"
#include "text/dialogue/fields.h"
#include "text/template/template.h"

namespace keel {
namespace {

template <class Predicate>
void erase_members(Json& object, const Predicate& is_unwanted) {
  for (auto member = object.begin(); member != object.end();)
    member = is_unwanted(member.key(), member.value()) ? object.erase(member) : std::next(member);
}

void erase_nulls(Json& object) {
  erase_members(object, [](const std::string&, const Json& value) { return value.is_null(); });
}

// The function in a call or a tool, which some data sets do not wrap.
Json& function_of(Json& call) { return call.contains("function") ? call["function"] : call; }

// In a JSON schema only a default or a constant can be null.
void erase_schema_nulls(Json& schema) {
  if (schema.is_object()) {
    erase_members(schema, [](const std::string& key, const Json& value) {
      return value.is_null() && key != "default" && key != "const";
    });
  }
  if (!schema.is_structured()) return;
  for (Json& item : schema) erase_schema_nulls(item);
}

Json wrapped(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

void add_call(Json given, const std::string& name, Json& turn) {
  Json& call = turn["tool_calls"].emplace_back(std::move(given));
  if (call.is_object()) erase_nulls(call);
  Json& function = function_of(call);
  if (!has_field(function, "name") || !function["name"].is_string())
    reject(R"({} has a call with no "name". Add it)", name);
  erase_nulls(function);
  if (function.contains("arguments")) return;
  const std::optional<std::string> key = first_field(function, {"parameters", "input", "args"});
  Json arguments = key ? take_field(function, *key) : Json::object();
  function["arguments"] = std::move(arguments);
}

Json take_list(Json& record, const std::string& key) {
  Json list = unpacked(take_field(record, key), key);
  if (list.empty()) return Json::array();
  if (!list.is_array()) reject(R"("{}" is not a list. Repair or remove it)", key);
  for (Json& item : list) item = unpacked(std::move(item), key);
  return list;
}

// A null for a parameter that the function does not have belongs to another row's function.
void erase_foreign_nulls(Json& messages, Json& tools) {
  std::map<std::string, Json> declared;
  for (Json& tool : tools) {
    const Json& function = function_of(tool);
    if (function.contains("name") && function.contains("parameters") &&
        function["parameters"].contains("type"))
      declared[json_line(function["name"])] = function["parameters"].value("properties", Json());
  }
  for (Json& turn : messages) {
    if (!turn.contains("tool_calls")) continue;
    for (Json& call : turn["tool_calls"]) {
      Json& function = function_of(call);
      const auto parameters = declared.find(json_line(function["name"]));
      if (parameters == declared.end() || !function["arguments"].is_object()) continue;
      erase_members(function["arguments"], [&](const std::string& key, const Json& value) {
        return value.is_null() && !parameters->second.contains(key);
      });
    }
  }
}

// Parsing has rounded an integer of more than 64 bits.
bool has_rounded_number(const Json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, has_rounded_number);
  return value.is_number_float() && std::abs(value.get<double>()) > 9e18 && json_line(value).size() > 18;
}

void adapt_arguments(Json& arguments, bool as_text, size_t turn) {
  if (as_text) {
    static const Template dump = Template::parse("{{ value | tojson }}", "tojson");
    if (!arguments.is_string()) arguments = dump.render({{"value", arguments}}, 0);
    return;
  }
  if (!arguments.is_string()) return;
  const std::string name = fmt::format("arguments of turn {}", turn + 1);
  arguments = unpacked(std::move(arguments), name);
  if (arguments.is_null()) arguments = Json::object();
  if (arguments.is_string()) {
    reject(R"(the {} are `{}`, not JSON. Write them like {{"name": "value"}})", name,
           excerpt(string_in(arguments)));
  }
}

// The ways in which a template prints a null.
size_t count_nulls(std::string_view text) {
  size_t count = 0;
  for (const std::string_view word : {"None", "null"}) {
    for (size_t at = 0; (at = text.find(word, at)) != kNone; ++at) ++count;
  }
  return count;
}

}  // namespace

void add_calls(Json calls, const std::string& name, Json& turn) {
  calls = unpacked(std::move(calls), name);
  if (!calls.is_array()) calls = Json::array({calls});
  for (Json& call : calls) {
    if (!has_field(call, "function")) {
      Json id = take_field(call, "id");
      take_field(call, "type");
      call = wrapped(std::move(call));
      if (!id.is_null()) call["id"] = std::move(id);
    }
    add_call(std::move(call), name, turn);
  }
}

void read_calls(Json& turn, const std::string& name) {
  for (Json& call : take_list(turn, "tool_calls")) add_call(std::move(call), name, turn);
  for (const char* key : {"function_call", "tool_call", "toolCalls"}) {
    if (Json calls = unpacked(take_field(turn, key), name); !calls.empty())
      add_calls(std::move(calls), name, turn);
  }
  if (turn.contains("tool_calls") && turn["role"] != "assistant")
    reject("{} calls a tool, and is not the assistant's. Correct its role", name);
}

void read_tools(Json& record) {
  Json tools = take_list(record, "tools");
  for (Json& function : take_list(record, "functions"))
    tools.push_back(function.contains("function") ? std::move(function) : wrapped(std::move(function)));
  if (tools.empty()) return;
  erase_schema_nulls(tools);
  for (Json& tool : tools) {
    if (!tool.contains("input_schema")) continue;
    Json parameters = take_field(tool, "input_schema");
    tool["parameters"] = std::move(parameters);
    tool = wrapped(std::move(tool));
  }
  erase_foreign_nulls(record["messages"], tools);
  record["tools"] = std::move(tools);
}

Json adapted(Json dialogue, const ChatFormat& format) {
  std::vector<Json*> nulls;
  Json& messages = dialogue.at("messages");
  for (size_t turn = 0; turn < messages.size(); ++turn) {
    Json& message = messages[turn];
    if (message.at("content").is_null()) nulls.push_back(&message["content"]);
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& arguments = function_of(call).at("arguments");
      adapt_arguments(arguments, format.wants_arguments_as_text(), turn);
      if (has_rounded_number(arguments))
        reject("an argument in turn {} has too many digits to keep. Write it as a string", turn + 1);
    }
  }
  if (nulls.empty()) return dialogue;
  const std::optional<std::string> with_nulls = format.try_render(dialogue);
  for (Json* content : nulls) *content = "";
  const std::optional<std::string> with_blanks = format.try_render(dialogue);
  if (with_nulls && (!with_blanks || count_nulls(*with_nulls) <= count_nulls(*with_blanks))) {
    for (Json* content : nulls) *content = nullptr;
  }
  return dialogue;
}

}  // namespace keel
