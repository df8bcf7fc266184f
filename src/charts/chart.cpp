#include "charts/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/strings.h"
#include "charts/chart_frame.h"
#include "charts/html_page.h"

namespace keel {
namespace {

constexpr double kPlotPixels = 230;
// Above this many, a line's points get no markers.
constexpr size_t kMostMarkers = 32;
// About as many as a chart has pixels across.
constexpr size_t kBins = 500;
// Of the name above a row of bars or spans.
constexpr double kNamePixels = 20;

std::vector<size_t> finite_indices(std::span<const double> values) {
  std::vector<size_t> finite;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isfinite(values[i])) finite.push_back(i);
  }
  return finite;
}

std::vector<const ChartPoint*> shown_points(const Chart& chart, const ChartSeries& series, bool joined) {
  std::vector<double> ys;
  for (const ChartPoint& point : series.points)
    ys.push_back(is_drawable(chart.x, point.x) && is_drawable(chart.y, point.y) ? point.y : NAN);
  std::vector<const ChartPoint*> shown;
  for (const size_t i : joined ? thin_out(ys) : finite_indices(ys)) shown.push_back(&series.points[i]);
  return shown;
}

std::string point_chart(const Chart& chart, bool joined) {
  std::vector<std::vector<const ChartPoint*>> shown;
  std::vector<double> xs;
  std::vector<double> ys;
  bool has_labels = false;
  for (const ChartSeries& series : chart.series) {
    for (const ChartPoint* point : shown.emplace_back(shown_points(chart, series, joined))) {
      xs.push_back(point->x);
      ys.push_back(point->y);
      has_labels = has_labels || !point->label.empty();
    }
  }
  const ChartScale x(chart.x, std::move(xs), 0, 100);
  const ChartScale y(chart.y, std::move(ys), kPlotPixels, 0);
  std::vector<std::string> columns = {chart.x.title, chart.y.title};
  if (has_labels) columns.emplace_back("label");
  ChartFigure figure(chart.title, kPlotPixels, columns);
  figure.x_axis(x, chart.x.title);
  figure.y_axis(y, chart.y.title);
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const ChartSeries& series = chart.series[i];
    const char* dash = series.dashed ? "dash" : "";
    const char* line_key = series.faint ? "" : series.dashed ? "dash" : "line";
    figure.begin_series(series.name, series.colour.value_or(i), joined ? line_key : "dot");
    const bool has_markers = shown[i].size() <= (series.dashed || series.faint ? 1 : kMostMarkers);
    std::string first_row;
    std::string line;
    for (const ChartPoint* point : shown[i]) {
      std::vector<std::string> cells = {ChartFigure::cell(point->x), ChartFigure::cell(point->y)};
      if (has_labels) cells.push_back(ChartFigure::cell(point->label));
      const std::string row = figure.add_row(cells);
      if (first_row.empty()) first_row = row;
      line += fmt::format("{:.2f},{:.1f} ", x(point->x), y(point->y));
      if (joined && !has_markers) continue;
      figure.draw(fmt::format(R"(<circle cx="{:.2f}%" cy="{:.1f}" r="{}" {}/>)", x(point->x), y(point->y),
                              joined ? 3 : 4.5, joined ? "" : row));
    }
    if (!joined || line.empty()) continue;
    // In a frame that stretches, as a line's points cannot be percentages.
    figure.draw(fmt::format(R"(<svg viewBox="0 0 100 {0}" height="{0}" preserveAspectRatio="none">)"
                            R"(<polyline class="{1}" {2} points="{3}"/></svg>)",
                            kPlotPixels, series.faint ? "faint" : dash, first_row, line));
  }
  return figure.html(chart.note);
}

std::string box(double left, double right, double top, double height, std::string_view row) {
  return fmt::format(R"(<rect x="{:.2f}%" width="{:.2f}%" y="{}" height="{}" {}/>)", left, right - left, top,
                     height, row);
}

std::string timeline_mark(TimelineShape shape, double left, double right, double top, std::string_view row) {
  if (shape == TimelineShape::kSpan) return box(left, right, top, 18, row);
  if (shape == TimelineShape::kDot)
    return fmt::format(R"(<circle class="ringed" cx="{:.2f}%" cy="{}" r="6" {}/>)", left, top + 9, row);
  return fmt::format(R"(<line x1="{0:.2f}%" x2="{0:.2f}%" y1="{1}" y2="{2}" {3}/>)", left, top + 20, top + 30,
                     row);
}

}  // namespace

std::vector<size_t> thin_out(std::span<const double> values) {
  std::vector<size_t> finite = finite_indices(values);
  if (finite.size() <= 2 * kBins + 2) return finite;
  std::vector<size_t> kept = {finite.front(), finite.back()};
  for (size_t bin = 0; bin < kBins; ++bin) {
    const auto [lowest, highest] = std::ranges::minmax_element(
        finite.begin() + finite.size() * bin / kBins, finite.begin() + finite.size() * (bin + 1) / kBins, {},
        [&](size_t i) { return values[i]; });
    kept.insert(kept.end(), {*lowest, *highest});
  }
  std::ranges::sort(kept);
  kept.erase(std::ranges::unique(kept).begin(), kept.end());
  return kept;
}

void HtmlPage::lines(const Chart& chart) { add_figure(point_chart(chart, true)); }
void HtmlPage::scatter(const Chart& chart) { add_figure(point_chart(chart, false)); }

void HtmlPage::bars(const BarChart& chart) {
  const auto has_value = [&](const BarSeries& series, size_t row) {
    return row < series.values.size() && is_drawable({}, series.values[row]);
  };
  const auto length = [&](const BarSeries& series, size_t row) {
    return has_value(series, row) ? std::max(series.values[row], 0.0) : 0;
  };
  const size_t rows = chart.categories.size();
  std::vector<double> ends;
  for (size_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (const BarSeries& series : chart.series) {
      sum += length(series, row);
      ends.push_back(chart.stacked ? sum : length(series, row));
    }
  }
  const size_t abreast = chart.stacked ? 1 : std::max<size_t>(chart.series.size(), 1);
  const double bar = abreast == 1 ? 13 : 8;
  const double pitch = kNamePixels + bar * abreast + 6;
  const ChartScale x({.from_zero = true}, std::move(ends), 0, 100);
  ChartFigure figure(chart.title, pitch * rows + 2, {"category", chart.unit});
  figure.x_axis(x, chart.unit);
  for (size_t row = 0; row < rows; ++row) figure.row_name(chart.categories[row], pitch * row + 15);
  std::vector<double> starts(rows);
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const BarSeries& series = chart.series[i];
    const bool is_visible = std::ranges::any_of(series.values, [](double value) { return value > 0; });
    figure.begin_series(series.name, i, is_visible ? "box" : "");
    for (size_t row = 0; row < rows; ++row) {
      if (!has_value(series, row)) continue;
      const std::string values =
          figure.add_row({ChartFigure::cell(chart.categories[row]), ChartFigure::cell(series.values[row])});
      figure.draw(box(x(starts[row]), x(starts[row] + length(series, row)),
                      pitch * row + kNamePixels + (chart.stacked ? 0 : bar * i), bar, values));
      if (chart.stacked) starts[row] += length(series, row);
    }
  }
  add_figure(figure.html());
}

void HtmlPage::timeline(const TimelineChart& chart) {
  constexpr double kPitch = kNamePixels + 32;
  constexpr std::array kKeys = {"box", "tick", "dot"};
  const auto is_shown = [&](const TimelineItem& item) {
    return item.row < chart.rows.size() && is_drawable({}, item.from) && is_drawable({}, item.to) &&
           item.from <= item.to;
  };
  std::vector<double> times;
  for (const TimelineSeries& series : chart.series) {
    for (const TimelineItem& item : series.items) {
      if (is_shown(item)) times.insert(times.end(), {item.from, item.to});
    }
  }
  const ChartScale x({.from_zero = true}, std::move(times), 0, 100);
  ChartFigure figure(chart.title, kPitch * chart.rows.size() + 4,
                     {"row", "from, " + chart.unit, "to, " + chart.unit, "label"});
  figure.x_axis(x, chart.unit);
  for (size_t row = 0; row < chart.rows.size(); ++row) figure.row_name(chart.rows[row], kPitch * row + 15);
  bool is_thinned = false;
  for (const TimelineSeries& series : chart.series) {
    if (series.items.empty()) continue;
    figure.begin_series(series.name, series.colour, kKeys.at(static_cast<size_t>(series.shape)));
    const TimelineItem* last = nullptr;
    for (const TimelineItem& item : series.items) {
      if (!is_shown(item)) continue;
      if (series.items.size() > kBins && last != nullptr && last->row == item.row &&
          std::abs(x(item.to) - x(last->to)) < 100.0 / kBins) {
        is_thinned = true;
        continue;
      }
      last = &item;
      const std::string row =
          figure.add_row({ChartFigure::cell(chart.rows[item.row]), ChartFigure::cell(item.from),
                          ChartFigure::cell(item.to), ChartFigure::cell(item.label)});
      figure.draw(
          timeline_mark(series.shape, x(item.from), x(item.to), kPitch * item.row + kNamePixels, row));
    }
  }
  add_figure(
      figure.html(is_thinned ? "Of marks that would cover each other, the first is shown." : "", "wide"));
}

std::string escape_html(std::string_view text) {
  std::string out;
  for (const char c : valid_utf8(text)) {
    if (c == '&' || c == '<' || c == '>' || c == '"' || c == '\'') {
      out += fmt::format("&#{};", static_cast<int>(c));
    } else if ((static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\t') || c == '\x7f') {
      out += "\uFFFD";
    } else {
      out += c;
    }
  }
  return out;
}

}  // namespace keel
