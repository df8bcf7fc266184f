// A recipe as a tree of values that know where they were set, before any has a meaning.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

inline constexpr int64_t kMaxRecipeBytes = int64_t{1} << 20;
// The place of whatever the command line set.
inline constexpr std::string_view kOverridePlace = "--set";

struct Setting {
  enum class Kind : uint8_t { kTable, kList, kString, kInteger, kNumber, kBoolean, kDate };

  Kind kind = Kind::kTable;
  std::string key;    // empty in a list
  std::string place;  // "swiss.toml:31" or "--set"
  std::string text;   // a string's value, or any other single value written out
  int64_t integer = 0;
  double number = 0;  // set for an integer too
  std::string typed;  // the value as typed after --set, which can stand for a string whatever it parsed as
  std::vector<Setting> items;  // of a table or a list, in the order written

  const Setting* find(std::string_view name) const;
  Setting* find(std::string_view name);
};

// A recipe's bytes, in any common encoding and with any line ends, as UTF-8 with LF.
std::string decode_recipe(std::string text, const std::string& file_name);
// Parses what decode_recipe gave. `file_name` is for places.
Setting parse_toml(std::string_view text, const std::string& file_name);
// Parses one TOML value from the command line; empty if it is none.
std::optional<Setting> parse_toml_value(std::string_view text);
// Applies KEY=VALUE. An item of a list of tables is chosen by its `name`, or else by its index from 0.
void apply_override(Setting& root, std::string_view assignment);

}  // namespace keel
