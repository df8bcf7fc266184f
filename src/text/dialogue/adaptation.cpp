#include "text/dialogue/adaptation.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/search.h"
#include "text/dialogue/fields.h"
#include "text/dialogue/tool_calls.h"
#include "text/template/template.h"

namespace keel {
namespace {

std::optional<std::string> try_to_render(const ChatFormat& format, const Json& dialogue) {
  try {
    return format.render(dialogue, /*add_generation_prompt=*/false);
  } catch (const InputError&) {
    return std::nullopt;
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
           excerpt(arguments.get_ref<const std::string&>()));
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

bool wants_arguments_as_text(const ChatFormat& format) {
  Json dialogue =
      Json::parse(R"({"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "",
      "tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"a": "70110"}}}]}]})");
  Json& answer = dialogue["messages"][1];
  Json& arguments = answer["tool_calls"][0]["function"]["arguments"];
  const auto is_written = [&](std::string_view how) {
    for (const Json& content : {Json(""), Json()}) {
      answer["content"] = content;
      if (try_to_render(format, dialogue).value_or("").find(how) != kNone) return true;
    }
    return false;
  };
  // Printed as it stands, an object has Python's quotes.
  if (is_written("70110") && !is_written("{'a': '70110'}")) return false;
  const std::string text = json_line(arguments);
  arguments = text;
  return is_written(text);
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
  const std::optional<std::string> with_nulls = try_to_render(format, dialogue);
  for (Json* content : nulls) *content = "";
  const std::optional<std::string> with_blanks = try_to_render(format, dialogue);
  if (with_nulls && (!with_blanks || count_nulls(*with_nulls) <= count_nulls(*with_blanks))) {
    for (Json* content : nulls) *content = nullptr;
  }
  return dialogue;
}

}  // namespace keel
