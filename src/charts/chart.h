// Charts as inline SVG, for an HtmlPage. They fit any width with text of one size, and need no script to be
// seen; the page's script adds values on hover and saving. All text is escaped, and values that cannot be
// drawn (not finite, or not positive on a logarithmic axis) are left out.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

// So many series have colours of their own.
inline constexpr size_t kChartColours = 8;

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string label;  // shown under the pointer, with the values
};

struct ChartSeries {
  std::string name;
  std::vector<ChartPoint> points;  // a line of very many is thinned out
  bool dashed = false;
  bool faint = false;            // behind a smoother line, and not in the legend
  std::optional<size_t> colour;  // by default, its place among the series
};

struct ChartAxis {
  std::string title;
  bool log = false;
  bool from_zero = false;
  std::vector<double> ticks;  // round numbers if empty
  bool whole = false;         // no ticks between whole numbers
};

struct Chart {
  std::string title;
  ChartAxis x;
  ChartAxis y;
  std::vector<ChartSeries> series;
  std::string note;  // below it
};

struct BarSeries {
  std::string name;
  std::vector<double> values;  // one a category
};

// Horizontal bars from zero, each below its name, so that long names fit.
struct BarChart {
  std::string title;
  std::string unit;
  std::vector<std::string> categories;
  std::vector<BarSeries> series;
  bool stacked = false;  // else side by side
};

struct TimelineItem {
  size_t row = 0;
  double from = 0;
  double to = 0;  // the same, unless it is a span
  std::string label;
};

enum class TimelineShape : uint8_t { kSpan, kTick, kDot };

struct TimelineSeries {
  std::string name;
  TimelineShape shape = TimelineShape::kSpan;
  size_t colour = 0;
  std::vector<TimelineItem> items;  // by row and time; of those that would cover each other, one is drawn
};

struct TimelineChart {
  std::string title;
  std::string unit;
  std::vector<std::string> rows;
  std::vector<TimelineSeries> series;
};

// Which of a line's values to draw, in order: all finite ones if they are few, else the first, the last, and
// the lowest and the highest of each of some hundreds of bins. So no spike is lost.
std::vector<size_t> thin_out(std::span<const double> values);

// Safe as an element's text and in a quoted attribute. Control characters and broken UTF-8 become U+FFFD.
std::string escape_html(std::string_view text);

}  // namespace keel
