#include "simulate/policy/config_section.h"

#include <algorithm>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "simulate/workload/values.h"

namespace keel::sim {
namespace {

// Cells are words, or whatever stands in brackets. Round ones are dropped.
Words split_row(std::string_view row) {
  Words cells;
  while (!(row = trimmed(row)).empty()) {
    size_t end = 0;
    for (int depth = 0; end < row.size() && (depth > 0 || (row[end] != ' ' && row[end] != '\t')); ++end) {
      if (row[end] == '(' || row[end] == '[') ++depth;
      if (row[end] == ')' || row[end] == ']') --depth;
    }
    const bool is_enclosed = row[0] == '(' && row[end - 1] == ')';
    cells.push_back(trimmed(is_enclosed ? row.substr(1, end - 2) : row.substr(0, end)));
    row.remove_prefix(end);
  }
  return cells;
}

void read_section(const ConfigLine* begin, const ConfigLine* end, const std::string& kind,
                  std::deque<ConfigSection>& sections) {
  if (begin + 1 == end) return;
  if (begin[1].text.find('=') != std::string::npos) {
    ConfigSection& section = sections.emplace_back(kind, begin->place);
    for (const ConfigLine* line = begin + 1; line != end; ++line) {
      const std::string_view text = line->text;
      const size_t equals = std::min(text.find('='), text.size());
      section.set(trimmed(text.substr(0, equals)), trimmed(text.substr(std::min(equals + 1, text.size()))),
                  line->place);
    }
    return;
  }
  const Words keys = split_row(begin[1].text);
  for (const ConfigLine* line = begin + 2; line != end; ++line) {
    const Words cells = split_row(line->text);
    if (cells.size() > keys.size()) {
      refuse("{}: has {} values under {} names; put lists in round brackets", line->place, cells.size(),
             keys.size());
    }
    ConfigSection& section = sections.emplace_back(kind, line->place);
    for (size_t i = 0; i < cells.size(); ++i) {
      // An empty cell under PER_USER means each user, unless the table also has USERS; and so on.
      const bool is_each =
          keys[i].starts_with("PER_") && std::ranges::count(keys, std::string(keys[i].substr(4)) + 'S') == 0;
      const bool is_empty = cells[i].empty() || cells[i] == "-";
      if (!is_empty || is_each) section.set(keys[i], is_empty ? "all" : cells[i], line->place);
    }
  }
}

// Adds the file's lines that hold outside all time windows, with those of the files that it includes.
void add_lsf_lines(const ConfigFile& file, std::vector<ConfigLine>& lines,
                   std::deque<ConfigSection>& sections, int& includes) {
  struct Branch {
    std::string place;
    bool holds;
  };
  std::vector<Branch> open;
  for (ConfigLine& line : config_lines(file, true)) {
    const auto leave_out = [&](const std::string& why) {
      sections.emplace_back("", line.place).set("directive", line.text, line.place, why);
    };
    const std::string text = lower_case(line.text);
    const Words words = split_words(text, " \t(!");
    const bool names_time = words.size() > 2 && words[1] == "time" && text.find('(') != std::string::npos;
    const bool holds = open.empty() || open.back().holds;
    if (words.empty() || !text.starts_with('#')) {
      if (holds) lines.push_back(std::move(line));
    } else if (names_time && (words[0] == "#if" || (words[0] == "#elif" && !open.empty()))) {
      if (words[0] == "#if") open.push_back({line.place, false});
      leave_out("a policy has no time windows, so only the lines after #else count");
    } else if (words[0] == "#else" && !open.empty()) {
      open.back().holds = open.size() == 1 || open[open.size() - 2].holds;
    } else if (words[0] == "#endif" && !open.empty()) {
      open.pop_back();
    } else if (words[0] == "#include" && words.size() > 1 && words[1].starts_with('"') && holds) {
      const size_t from = text.find('"') + 1;
      const auto included =
          read_included(file, line.text.substr(from, text.find('"', from) - from), line.place, includes);
      included ? add_lsf_lines(*included, lines, sections, includes) : leave_out("no such file");
    }
  }
  if (!open.empty()) refuse("{}: #if has no #endif; add one", open.back().place);
}

}  // namespace

ConfigSection::Item* ConfigSection::find(std::string_view key) {
  const auto found =
      std::ranges::find(items_, lower_case(key), [](const Item& item) { return lower_case(item.key); });
  return found == items_.end() ? nullptr : &*found;
}

void ConfigSection::set(std::string_view key, std::string_view value, const std::string& place,
                        std::string remark) {
  constexpr size_t kMostKeys = 2000;
  if (items_.size() == kMostKeys)
    refuse("{}: more than {} different settings; is this a scheduler's file?", place, kMostKeys);
  Item* const earlier = find(key);
  Item& item = earlier != nullptr ? *earlier : items_.emplace_back();
  item = {std::string(key), std::string(value), place, std::move(remark)};
}

std::optional<std::string> ConfigSection::take(std::string_view key) {
  Item* const item = find(key);
  if (item == nullptr) return std::nullopt;
  item->is_used = true;
  const bool is_empty =
      item->value.empty() || item->value == "(null)" || item->value == "-" || item->value == "()";
  return is_empty ? std::nullopt : std::optional(item->value);
}

std::optional<double> ConfigSection::take_number(std::string_view key) {
  const std::optional<std::string> text = take(key);
  if (!text) return std::nullopt;
  const std::optional<double> number = parse_number(*text);
  if (!number || *number < 0) reject(key, "a number of at least 0");
  return number;
}

bool ConfigSection::take_yes(std::string_view key) {
  return lower_case(take(key).value_or("")).starts_with('y');
}

void ConfigSection::ignore(std::string_view key, std::string remark) {
  Item* const item = find(key);
  if (item != nullptr && item->remark.find(remark) == std::string::npos)
    item->remark += (item->remark.empty() ? "" : "; ") + std::move(remark);
}

void ConfigSection::reject(std::string_view key, std::string_view rule) {
  const Item* const item = find(key);
  if (item == nullptr) refuse("{}: {} is missing; it must be {}", place_, key, rule);
  refuse("{}: {} = {} must be {}", item->place, item->key, quote(item->value), rule);
}

void ConfigSection::list_ignored(std::vector<std::string>& ignored) const {
  for (const Item& item : items_) {
    if (item.is_used && item.remark.empty()) continue;
    ignored.push_back(fmt::format("{}: {} = {}{}", item.place, excerpt(item.key), excerpt(item.value),
                                  item.remark.empty() ? "" : " (" + item.remark + ")"));
  }
}

std::deque<ConfigSection> read_lsf_sections(const std::vector<ConfigFile>& files) {
  std::deque<ConfigSection> sections;
  for (const ConfigFile& file : files) {
    std::vector<ConfigLine> lines;
    int includes = 0;
    add_lsf_lines(file, lines, sections, includes);
    const ConfigLine* begin = nullptr;
    std::string kind;
    for (const ConfigLine& line : lines) {
      const std::string text = lower_case(line.text);
      const Words words = split_words(text);
      const bool is_begin = words.size() == 2 && words[0] == "begin";
      if (is_begin && begin != nullptr) break;
      if (is_begin) {
        begin = &line;
        kind = words[1];
      } else if (begin == nullptr) {
        sections.emplace_back("", line.place).set("outside any section", line.text, line.place);
      } else if (words.size() == 2 && words[0] == "end") {
        read_section(std::exchange(begin, nullptr), &line, kind, sections);
      }
    }
    if (begin != nullptr) refuse("{}: {} has no End; add one", begin->place, quote(begin->text));
  }
  return sections;
}

}  // namespace keel::sim
