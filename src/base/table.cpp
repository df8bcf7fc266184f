#include "base/table.h"

#include <algorithm>

#include "base/console.h"

namespace keel {
namespace {

size_t characters(const std::string& text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], characters(printable_line(row[i])));
  }
  std::string table;
  for (const auto& row : rows) {
    if (&row != rows.data()) table += '\n';
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable_line(row[i]);
      const size_t gap = widths[i] - characters(cell);
      if (i > 0) table.append(gap + 2, ' ');
      table += cell;
      if (i == 0) table.append(gap, ' ');
    }
    table.erase(table.find_last_not_of(' ') + 1);
  }
  return table;
}

}  // namespace keel
