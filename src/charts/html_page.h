// One page that needs no other file and no network. All text is escaped.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "charts/chart.h"

namespace keel {

// The style sheet of all Keel's pages, for a <style> element; page.css is its source. It follows the reader's
// light or dark scheme, styles headings, tables, buttons and fields, and offers the classes `panel` and
// `muted` and the colours --text, --muted, --page, --panel, --rule, --accent and --c0 to --c7.
std::string_view page_style();

// Parts appear in the order in which they are added. Charts in a row stand side by side where there is room.
class HtmlPage {
 public:
  explicit HtmlPage(std::string_view title) : title_(escape_html(title)) {}

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  void list(const std::vector<std::string>& items);
  // A few names, each with a value that stands out.
  void tiles(const std::vector<std::pair<std::string, std::string>>& items);
  // Takes what format_table does: the first row is the header. Columns of numbers are aligned right.
  void table(const std::vector<std::vector<std::string>>& rows);
  // These are drawn in chart.cpp.
  void lines(const Chart& chart);
  void scatter(const Chart& chart);
  void bars(const BarChart& chart);
  void timeline(const TimelineChart& chart);

  std::string html() const;

 private:
  void add_figure(const std::string& figure);

  std::string title_;
  std::string body_;
};

}  // namespace keel
