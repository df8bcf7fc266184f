// One page that needs no other file, no script and no network. All text is escaped.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cluster/site/chart.h"

namespace keel {

// The style sheet of all Keel's pages, for a <style> element; page.css is its source. It follows the reader's
// light or dark scheme, styles headings, tables, buttons and fields, and offers the classes `panel` and `muted`
// and the colours --text, --muted, --page, --panel, --rule, --accent and --c0 to --c7.
std::string_view page_style();

// Parts appear in the order in which they are added.
class HtmlPage {
 public:
  explicit HtmlPage(std::string_view title) : title_(escape_html(title)) {}

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  void list(const std::vector<std::string>& items);
  // Takes what format_table does: the first row is the header.
  void table(const std::vector<std::vector<std::string>>& rows);
  void lines(const Chart& chart) { body_ += line_chart(chart) + '\n'; }
  void scatter(const Chart& chart) { body_ += scatter_chart(chart) + '\n'; }
  void bars(const BarChart& chart) { body_ += bar_chart(chart) + '\n'; }

  std::string html() const;

 private:
  std::string title_;
  std::string body_;
};

}  // namespace keel
