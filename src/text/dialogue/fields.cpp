#include "text/dialogue/fields.h"

#include <cmath>

#include "base/encoding.h"
#include "base/json.h"
#include "base/strings.h"

namespace keel {

std::string_view string_in(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

bool has_field(const Json& object, const std::string& key) {
  return object.contains(key) && !object[key].is_null();
}

std::optional<std::string> first_field(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (has_field(object, key)) return key;
  }
  return std::nullopt;
}

std::optional<std::string> first_filled(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!has_field(object, key)) continue;
    const Json& value = object[key];
    const bool is_blank = value.is_string() && trimmed(string_in(value)).empty();
    if (!is_blank && !(value.is_array() && value.empty())) return key;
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
  const std::string_view text = trimmed(string_in(value));
  if (text.empty()) return {};
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  try {
    return parse_json(text, name);
  } catch (const InputError&) {
    reject("{} is text that is not valid JSON: `{}`. Write it with json.dumps", quote(name), excerpt(text));
  }
}

std::string type_of_part(const Json& part) {
  if (part.is_string()) return "text";
  if (const auto media = first_filled(part, {"image", "image_url", "audio", "input_audio", "video", "file"}))
    return *media;
  if (!has_field(part, "type") || !part["type"].is_string()) return has_field(part, "text") ? "text" : "";
  const std::string type = lower_trimmed(string_in(part["type"]));
  return type == "input_text" || type == "output_text" || type == "refusal" ? "text" : type;
}

std::string text_of(const Json& value, const std::string& name) {
  if (value.is_null()) return {};
  if (value.is_string()) return value.get<std::string>();
  // Parsing has rounded a longer number.
  constexpr double kMostExact = 1e15;
  if (value.is_number_float() && std::abs(value.get<double>()) >= kMostExact)
    reject("{} is a number with too many digits to keep. Write it as a string", name);
  if (value.is_primitive()) return json_line(value);
  if (!value.is_array()) reject("{} is `{}`, not text. Repair the record", name, excerpt(json_line(value)));
  std::string text;
  for (const Json& part : value) {
    const std::optional<std::string> key = first_field(part, {"text", "value", "content", "refusal"});
    const Json& piece = key ? part[*key] : part;
    if (type_of_part(part) != "text" || piece.is_structured()) {
      reject("{} has the part `{}`, and Keel trains on text alone. Remove it", name,
             excerpt(json_line(part)));
    }
    text += text_of(piece, name);
  }
  return text;
}

std::string lower_trimmed(std::string_view name) { return lower_case(trimmed(name)); }

}  // namespace keel
