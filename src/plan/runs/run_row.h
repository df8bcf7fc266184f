// Typed, checked reading of the cells of one row of a table of runs.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "base/encoding.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/suggest.h"
#include "base/units.h"
#include "plan/cost/framework.h"
#include "text/corpus/csv_row.h"

namespace keel {

inline std::string cell_text(const CsvCell& cell) {
  std::string scratch;
  return std::string(trimmed(cell.text(scratch)));
}

struct RunColumn {
  std::string name;  // as written
  size_t index = 0;
  bool is_read = false;
};
// By their plain names.
using RunColumns = std::map<std::string, RunColumn>;

// The first that matches counts.
template <class Value>
using CellChoices = std::vector<std::pair<Value, std::vector<std::string_view>>>;

// It marks the columns that it is asked for as read.
class RunRow {
 public:
  RunRow(RunColumns& columns, const CsvRow& row, std::string place, bool decimal_comma)
      : columns_(columns), row_(row), place_(std::move(place)), decimal_comma_(decimal_comma) {}

  const std::string& place() const { return place_; }

  std::string text(std::string_view column) const {
    const auto found = columns_.find(plain_name(column));
    if (found == columns_.end()) return "";
    found->second.is_read = true;
    return found->second.index < row_.cells.size() ? cell_text(row_.cells[found->second.index]) : "";
  }

  std::optional<double> number(std::string_view column) const {
    const std::optional<double> value = any_number(column);
    if (value && !(*value >= 1e-9 && *value <= 1e15)) reject(column, "must be a number above 0");
    return value;
  }

  std::optional<int64_t> integer(std::string_view column, int64_t lowest, int64_t highest) const {
    const std::optional<double> value = any_number(column);
    if (!value) return std::nullopt;
    // "32.000" is thirty-two thousand in much of the world.
    const std::string written = text(column);
    const size_t mark = written.find_last_of(".,");
    if (*value >= 1 && *value < 1000 && mark != std::string::npos && mark + 4 == written.size())
      reject(column, "must be a whole number without separators");
    if (!(*value >= lowest && *value <= highest) || std::trunc(*value) != *value) {
      reject(column, fmt::format("must be a whole number from {} to {}", lowest, format_count(highest)));
    }
    return static_cast<int64_t>(*value);
  }

  int64_t required(std::string_view column, int64_t highest) const {
    const std::optional<int64_t> value = integer(column, 1, highest);
    if (!value) refuse("{}: {} is empty, and no run can be predicted without it; fill it in", place_, column);
    return *value;
  }

  // Each choice has its name and then its other spellings. With `unknown`, a word that is none of them is
  // described there, and counts as an empty cell.
  template <class Value>
  std::optional<Value> choice(std::string_view column, const CellChoices<Value>& choices,
                              std::vector<std::string>* unknown = nullptr) const {
    if (is_empty(column)) return std::nullopt;
    std::string written = text(column);
    if (written.ends_with(".0")) written.resize(written.size() - 2);
    const std::string plain = plain_name(written);
    std::vector<std::string> names;
    for (const auto& [value, spellings] : choices) {
      for (const std::string_view spelling : spellings) {
        // A variant has what it varies in its name, as "mxfp8" and "amp_bf16" do.
        if (spelling.size() > 2 ? plain.find(spelling) != std::string::npos : plain == spelling) return value;
      }
      names.emplace_back(spellings.front());
    }
    if (unknown == nullptr) reject(column, "must be " + list_choices(names));
    unknown->push_back(fmt::format("{} = {} is not {}; the cell is taken to be empty", column, quote(written),
                                   list_choices(names)));
    return std::nullopt;
  }

  std::optional<bool> flag(std::string_view column) const {
    return choice<bool>(column,
                        {{false, {"0", "false", "no", "n", "off"}}, {true, {"1", "true", "yes", "y", "on"}}});
  }

 private:
  bool is_empty(std::string_view column) const {
    const std::string written = text(column);
    const std::string plain = plain_name(written);
    return written.empty() || written == "-" || written == "?" || plain == "na" || plain == "nan" ||
           plain == "null";
  }

  std::optional<double> any_number(std::string_view column) const {
    if (is_empty(column)) return std::nullopt;
    std::string written = text(column);
    if (decimal_comma_) std::ranges::replace(written, ',', '.');
    double value = 0;
    const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), value);
    if (error != std::errc() || end != written.data() + written.size()) {
      reject(column, "must be a number without units or separators");
    }
    return value;
  }

  [[noreturn]] void reject(std::string_view column, const std::string& rule) const {
    refuse("{}: {} = {} {}; correct it, or leave the cell empty", place_, column, quote(text(column)), rule);
  }

  RunColumns& columns_;
  const CsvRow& row_;
  std::string place_;
  bool decimal_comma_;
};

}  // namespace keel
