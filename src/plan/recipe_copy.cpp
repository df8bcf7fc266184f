#include "plan/recipe_copy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/search.h"
#include "recipe/overridden.h"

namespace keel {
namespace {

using SettingKind = Setting::Kind;

std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<uint8_t>(c) < ' ' || c == '\x7f' ? fmt::format("\\u{:04x}", c) : std::string(1, c);
  }
  return quoted + '"';
}

std::string toml_key(const std::string& key) {
  const bool is_bare = std::ranges::all_of(
      key, [](unsigned char c) { return (c < 0x80 && std::isalnum(c) != 0) || c == '_' || c == '-'; });
  return is_bare && !key.empty() ? key : toml_string(key);
}

// With `sorted`, the same for any order of keys.
std::string toml_value(const Setting& value, bool sorted = false) {
  if (value.kind == SettingKind::kString) return toml_string(value.text);
  if (value.kind != SettingKind::kTable && value.kind != SettingKind::kList) return value.text;
  const bool is_table = value.kind == SettingKind::kTable;
  std::vector<std::string> items;
  for (const Setting& item : value.items)
    items.push_back((is_table ? toml_key(item.key) + " = " : "") + toml_value(item, sorted));
  if (sorted && is_table) std::ranges::sort(items);
  return is_table ? fmt::format("{{ {} }}", fmt::join(items, ", "))
                  : fmt::format("[{}]", fmt::join(items, ", "));
}

std::string toml_document(const Setting& root) {
  std::string top;
  std::string tables;
  const auto line = [](const Setting& item) {
    return fmt::format("{} = {}\n", toml_key(item.key), toml_value(item));
  };
  for (const Setting& item : root.items) {
    if (item.kind != SettingKind::kTable) {
      top += line(item);
      continue;
    }
    tables += fmt::format("\n[{}]\n", toml_key(item.key));
    for (const Setting& member : item.items) tables += line(member);
  }
  return top + tables;
}

const Setting* find_dotted(const Setting& root, const std::string& key) {
  const size_t dot = key.find('.');
  const Setting* found = root.find(key.substr(0, dot));
  return found == nullptr || dot == kNone ? found : find_dotted(*found, key.substr(dot + 1));
}

// The offset of the line on which a setting starts.
size_t line_start(const std::string& text, const Setting& setting) {
  size_t at = 0;
  for (int line = std::stoi(setting.place.substr(setting.place.rfind(':') + 1)); line > 1; --line)
    at = text.find('\n', at) + 1;
  return at;
}

// Changes or adds the one line that most likely sets `key`. `text` ends with a line end.
void set_line(std::string& text, const std::string& key, const std::string& value) {
  const Setting root = parse_toml(text, "recipe");
  const size_t dot = key.rfind('.');
  const Setting* table = dot == kNone ? nullptr : find_dotted(root, key.substr(0, dot));
  if (const Setting* old = find_dotted(root, key)) {
    const size_t first = std::min(text.find('=', line_start(text, *old)), text.size() - 2) + 1;
    const size_t end = text.find_last_not_of(" \t", text.find_first_of("#\n", first) - 1) + 1;
    text.replace(first, end - first, ' ' + value);
  } else if (dot != kNone && table == nullptr) {
    text += fmt::format("\n[{}]\n{} = {}\n", key.substr(0, dot), key.substr(dot + 1), value);
  } else if (table != nullptr && text[text.find_first_not_of(" \t", line_start(text, *table))] == '[') {
    const Setting& last = table->items.empty() ? *table : table->items.back();
    text.insert(text.find('\n', line_start(text, last)) + 1,
                fmt::format("{} = {}\n", key.substr(dot + 1), value));
  } else {
    text.insert(table == nullptr ? 0 : line_start(text, *table), fmt::format("{} = {}\n", key, value));
  }
}

}  // namespace

std::string rewrite_recipe(const std::string& text, const std::vector<std::string>& overrides) {
  const Setting wanted = overridden(text, overrides);
  try {
    std::string edited = text.ends_with('\n') ? text : text + '\n';
    for (const std::string& assignment : overrides) {
      const std::string key = assignment.substr(0, assignment.find('='));
      if (const Setting* value = find_dotted(wanted, key)) set_line(edited, key, toml_value(*value));
    }
    if (toml_value(parse_toml(edited, "recipe"), true) == toml_value(wanted, true)) return edited;
  } catch (const InputError&) {
    // An edit broke the syntax.
    return toml_document(wanted);
  }
  return toml_document(wanted);
}

}  // namespace keel
