// Charts as inline SVG, for an HtmlPage. All text is escaped, and values that cannot be drawn (not finite, or
// not positive on a logarithmic axis) are left out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel {

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string label;  // shown under the pointer, before the values
};

struct ChartSeries {
  std::string name;
  std::vector<ChartPoint> points;
  bool dashed = false;
};

struct ChartAxis {
  std::string title;
  bool log = false;
  bool from_zero = false;
  std::vector<double> ticks;  // round numbers if empty
};

struct Chart {
  std::string title;
  ChartAxis x;
  ChartAxis y;
  std::vector<ChartSeries> series;
};

struct BarSeries {
  std::string name;
  std::vector<double> values;  // one a category
};

// Horizontal bars from zero, so that long names fit.
struct BarChart {
  std::string title;
  std::string unit;
  std::vector<std::string> categories;
  std::vector<BarSeries> series;
  bool stacked = false;  // else side by side
};

// Each returns a <figure>.
std::string line_chart(const Chart& chart);
std::string scatter_chart(const Chart& chart);
std::string bar_chart(const BarChart& chart);

// Safe as an element's text and in a quoted attribute. Control characters and broken UTF-8 become U+FFFD.
std::string escape_html(std::string_view text);

}  // namespace keel
