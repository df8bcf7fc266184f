// The only file that compiles toml++.
#include <toml++/toml.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/recipe/setting.h"
#include "core/text/corpus/encoding.h"

namespace keel {
namespace {

constexpr size_t kNone = std::string_view::npos;

int64_t line_at(std::string_view text, size_t offset) {
  return 1 + std::ranges::count(text.substr(0, offset), '\n');
}

// The offset of the last byte of the string that starts at `at`.
size_t string_end(std::string_view text, size_t at) {
  const char mark = text[at];
  const std::string triple(3, mark);
  const bool is_long = text.substr(at).starts_with(triple);
  for (at += is_long ? 3 : 1; at < text.size(); ++at) {
    if (text[at] == '\\' && mark == '"') {
      ++at;
    } else if (is_long && text.substr(at).starts_with(triple)) {
      return std::min(text.find_first_not_of(mark, at), text.size()) - 1;
    } else if (!is_long && (text[at] == mark || text[at] == '\n')) {
      return at;
    }
  }
  return text.size();
}

struct Flaw {
  size_t offset;
  std::string reason;
};

// Looks outside strings and comments for what toml++ must not be given: it recurses once for each part of a
// dotted key, and assumes that some characters cannot occur.
std::optional<Flaw> find_flaw(std::string_view text) {
  constexpr std::array kCurlyQuotes = {"“", "”", "„", "‘", "’", "‚", "«", "»"};
  int brackets = 0;
  int dots = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"' || c == '\'') at = string_end(text, at);
    if (c == '#') at = std::min(text.find('\n', at), text.size()) - 1;
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') brackets = std::max(brackets - 1, 0);
    if (c == '\n' || c == ',' || c == '=') dots = 0;
    if (c == '.') ++dots;
    if (std::max(brackets, dots) > kMaxRecipeDepth) {
      return Flaw{at,
                  fmt::format("nested more than {} levels deep; check that it is a recipe", kMaxRecipeDepth)};
    }
    if (static_cast<uint8_t>(c) < 0x80) continue;
    const std::string_view rest = text.substr(at, text.find('\n', at) - at);
    if (std::ranges::any_of(kCurlyQuotes, [&](const char* mark) { return rest.starts_with(mark); })) {
      return Flaw{at, fmt::format("{} has curly quotes, as word processors write; type straight ones (\")",
                                  excerpt(rest))};
    }
    if (rest.starts_with("\u00A0")) return Flaw{at, "has a no-break space; type an ordinary space instead"};
    return Flaw{at,
                fmt::format("{} starts with a character that is not ASCII; retype it, or put text in quotes",
                            quote(rest))};
  }
  return std::nullopt;
}

// Advice for the slips of people who know YAML, JSON, INI or Python better than TOML.
std::string advice_for(std::string_view line, std::string_view reason) {
  const size_t equals = line.find('=');
  if (reason.find("redefine") != kNone)
    return "give each key and table once, and write each source as [[data.source]]";
  if (reason.find("escape") != kNone) return "write paths with /, or in 'single quotes'";
  if (line.starts_with("//") || line.starts_with(';')) return "start a comment with #";
  if (equals == kNone) return "a recipe is TOML, with lines such as [train] and steps = 100";
  std::string_view value = line.substr(std::min(line.find_first_not_of(" \t", equals + 1), line.size()));
  if (value.starts_with("True") || value.starts_with("False")) return "write true and false in lower case";
  if (value.empty() || value.starts_with('#')) return "give the key a value, or remove the line";
  if (value.starts_with('.') && !value.starts_with("./") && !value.starts_with("..")) {
    return "write a digit before the point, as in 0.5";
  }
  if (value[0] >= '0' && value[0] <= '9') {
    return "write a number as 1000, 1_000, 0.5 or 1e-4, and put anything else in double quotes";
  }
  return "put text in double quotes, and a list as [\"a\", \"b\"]";
}

std::string_view line_of(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != kNone; --number) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

// `file_name` is empty for the command line.
Setting convert(const toml::node& node, const std::string& file_name) {
  Setting setting;
  setting.place = file_name.empty() ? std::string(kOverridePlace)
                                    : fmt::format("{}:{}", file_name, node.source().begin.line);
  if (const toml::table* table = node.as_table()) {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [key, value] : *table) entries.emplace_back(&key, &value);
    std::ranges::stable_sort(entries, {},
                             [](const auto& entry) { return entry.second->source().begin.line; });
    for (const auto& [key, value] : entries) {
      setting.items.push_back(convert(*value, file_name));
      setting.items.back().key = key->str();
    }
  } else if (const toml::array* list = node.as_array()) {
    setting.kind = Setting::Kind::kList;
    for (const toml::node& item : *list) setting.items.push_back(convert(item, file_name));
  } else if (const auto* string = node.as_string()) {
    setting.kind = Setting::Kind::kString;
    setting.text = string->get();
  } else if (const auto* integer = node.as_integer()) {
    setting.kind = Setting::Kind::kInteger;
    setting.integer = integer->get();
    setting.number = static_cast<double>(setting.integer);
    setting.text = std::to_string(setting.integer);
  } else if (const auto* number = node.as_floating_point()) {
    setting.kind = Setting::Kind::kNumber;
    setting.number = number->get();
    setting.text = fmt::format("{}", setting.number);
  } else if (const auto* boolean = node.as_boolean()) {
    setting.kind = Setting::Kind::kBoolean;
    setting.text = boolean->get() ? "true" : "false";
  } else {
    setting.kind = Setting::Kind::kDate;
    std::ostringstream written;
    if (const auto* date = node.as_date()) written << date->get();
    if (const auto* time = node.as_time()) written << time->get();
    if (const auto* moment = node.as_date_time()) written << moment->get();
    setting.text = written.str();
  }
  return setting;
}

}  // namespace

std::string decode_recipe(std::string text, const std::string& file_name) {
  if (std::ssize(text) > kMaxRecipeBytes) {
    refuse("{}: a recipe may have at most {}; name many files by a folder or a glob", file_name,
           format_bytes(kMaxRecipeBytes));
  }
  TextDecoder().decode(text, 0, true);
  if (text.find('\n') == kNone) std::ranges::replace(text, '\r', '\n');
  if (text.find("\r\n") != kNone) std::erase(text, '\r');
  if (const size_t at = std::min(find_invalid_utf8(text), text.find('\0')); at != kNone) {
    refuse("{}:{}: is not UTF-8 text; save the recipe as plain text in UTF-8", file_name, line_at(text, at));
  }
  return text;
}

Setting parse_toml(std::string_view text, const std::string& file_name) {
  if (const std::optional<Flaw> flaw = find_flaw(text)) {
    refuse("{}:{}: {}", file_name, line_at(text, flaw->offset), flaw->reason);
  }
  try {
    Setting root = convert(toml::parse(text), file_name);
    root.place = file_name;
    return root;
  } catch (const toml::parse_error& error) {
    const std::string_view line = line_of(text, error.source().begin.line);
    std::string_view reason = error.description();
    if (const size_t colon = reason.find(": "); colon != kNone) reason.remove_prefix(colon + 2);
    refuse("{}:{}: cannot read `{}` ({}); {}", file_name, error.source().begin.line, excerpt(line), reason,
           advice_for(line, reason));
  }
}

std::optional<Setting> parse_toml_value(std::string_view text) {
  const std::string line = fmt::format("value = {}", text);
  if (find_invalid_utf8(line) != kNone || find_flaw(line)) return std::nullopt;
  try {
    Setting root = convert(toml::parse(line), "");
    if (root.items.size() != 1) return std::nullopt;
    return std::move(root.items[0]);
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

}  // namespace keel
