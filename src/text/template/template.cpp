#include "text/template/template.h"

#include "base/error.h"
#include "base/json.h"
#include "text/template/interpreter.h"

namespace keel {
namespace jinja {
namespace {

// Strings are not copied.
Value from_json(Heap& heap, const Json& json) {
  const Heap::Level level(heap);
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    Heap::check_text_size(text.size());
    return string_value(text);
  }
  if (json.is_object()) {
    const auto& members = json.get_ref<const Json::object_t&>();
    Entry* entries = heap.slots<Entry>(members.size());
    Entry* next = entries;
    for (const auto& [key, value] : members) {
      Heap::check_text_size(key.size());
      *next++ = {string_value(key), from_json(heap, value)};
    }
    return view_value(Kind::kDict, entries, members.size());
  }
  if (json.is_array()) {
    Value* items = heap.slots(json.size());
    for (size_t i = 0; i < json.size(); ++i) items[i] = from_json(heap, json[i]);
    return view_value(Kind::kList, items, json.size());
  }
  if (json.is_boolean()) return bool_value(json.get<bool>());
  if (json.is_number_float()) return float_value(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    raise_error({"the input holds ", std::to_string(json.get<uint64_t>()),
                 ", which is too large for an integer of 64 bits; write it as a string"});
  }
  return json.is_number() ? integer_value(json.get<int64_t>()) : none_value();
}

}  // namespace

void raise_error(std::initializer_list<std::string_view> parts, int line) {
  constexpr size_t kLongestPart = 600;
  std::string message;
  for (const std::string_view part : parts) {
    const size_t end = skip_characters(part, 0, kLongestPart);
    message += part.substr(0, end);
    if (end < part.size()) message += "...";
  }
  throw TemplateError{std::move(message), line};
}

}  // namespace jinja

std::string with_line_feeds(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) != "\r\n") result += text[at] == '\r' ? '\n' : text[at];
  }
  return result;
}

Template Template::parse(std::string_view source, std::string_view place) {
  if (source.size() > jinja::kMaxSourceBytes) {
    refuse("{}: a template of {} bytes is over the limit of {} MiB; check that it is the right file", place,
           source.size(), jinja::kMaxSourceBytes >> 20);
  }
  auto program = std::make_shared<jinja::Program>();
  program->place = place;
  try {
    jinja::parse_program(with_line_feeds(source), *program);
    jinja::resolve_names(*program);
  } catch (const jinja::TemplateError& error) {
    refuse("{}:{}: {}", place, error.line, error.message);
  }
  Template parsed;
  parsed.program_ = std::move(program);
  return parsed;
}

std::string Template::render(const Json& variables, int64_t now_seconds) const {
  if (program_ == nullptr) fail("a template was rendered without being parsed");
  if (!variables.is_object() && !variables.is_null()) fail("a template's variables are not a JSON object");
  jinja::Heap heap(now_seconds);
  try {
    const std::vector<std::string_view>& names = program_->inputs;
    jinja::Value* inputs = heap.slots(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      const auto found = variables.find(names[i]);
      inputs[i] =
          found == variables.end() ? jinja::find_global(heap, names[i]) : jinja::from_json(heap, *found);
    }
    return jinja::Interpreter(heap, {inputs, names.size()}).render(*program_);
  } catch (const jinja::TemplateError& error) {
    refuse("{}:{}: {}", program_->place, heap.line, error.message);
  }
}

}  // namespace keel
