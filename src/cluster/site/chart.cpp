#include "cluster/site/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/units.h"
#include "core/text/corpus/encoding.h"

namespace keel {
namespace {

constexpr double kWidth = 720;
constexpr double kRight = kWidth - 28;
constexpr double kTop = 10;
// Above this many, a line's points get no markers.
constexpr size_t kMostMarkers = 64;

// Okabe and Ito's colours, which stay apart under colour blindness.
const char* colour(size_t index) {
  constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#d55e00",
                                   "#cc79a7", "#56b4e9", "#888888", "#b8a800"};
  return kColours[index % kColours.size()];
}

std::string number(double value) {
  const double size = std::abs(value);
  if (size >= 1e15) return fmt::format("{:.3g}", value);
  if (size >= 1e9) return fmt::format("{:.4g}G", value / 1e9);
  if (size >= 1e6) return fmt::format("{:.4g}M", value / 1e6);
  return size >= 1000 ? format_count(std::llround(value)) : fmt::format("{:.4g}", value);
}

bool drawable(const ChartAxis& axis, double value) {
  return std::abs(value) < 1e100 && (!axis.log || value > 1e-100);
}

// Maps values to pixels between `from` and `to`.
class Scale {
 public:
  Scale(const ChartAxis& axis, std::vector<double> values, double from, double to)
      : log_(axis.log), from_(from), to_(to), ticks_(axis.ticks) {
    std::erase_if(ticks_, [&](double tick) { return !drawable(axis, tick); });
    values.insert(values.end(), ticks_.begin(), ticks_.end());
    if (axis.from_zero && !log_) values.push_back(0);
    if (values.empty()) values.push_back(1);
    low_ = warp(std::ranges::min(values));
    high_ = warp(std::ranges::max(values));
    if (high_ - low_ <= std::max(std::abs(high_) * 1e-9, 1e-100))
      high_ = low_ + std::max(1.0, std::abs(low_));
    if (ticks_.empty()) choose_ticks();
  }

  double operator()(double value) const {
    return from_ + (warp(value) - low_) / (high_ - low_) * (to_ - from_);
  }
  const std::vector<double>& ticks() const { return ticks_; }

 private:
  double warp(double value) const { return log_ ? std::log10(value) : value; }

  void choose_ticks() {
    const double rough = (high_ - low_) / 6;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    double step = decade * (rough > 5 * decade ? 10 : rough > 2 * decade ? 5 : rough > decade ? 2 : 1);
    if (log_) step = std::ceil(rough);
    const int64_t first = std::llround(std::floor(low_ / step));
    const int64_t last = std::llround(std::ceil(high_ / step));
    for (int64_t i = first; i <= last; ++i) ticks_.push_back(log_ ? std::pow(10, i * step) : i * step);
    low_ = first * step;
    high_ = last * step;
  }

  bool log_;
  double from_;
  double to_;
  double low_ = 0;
  double high_ = 1;
  std::vector<double> ticks_;
};

std::string text_at(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escape_html(text));
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="grid" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x1, y1, x2, y2);
}

std::string x_axis(const Scale& x, std::string_view title, double left, double bottom) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += grid_line(x(tick), kTop, x(tick), bottom) + text_at(x(tick), bottom + 16, "middle", number(tick));
  }
  return svg + text_at((left + kRight) / 2, bottom + 36, "middle", title);
}

template <class Series>
std::string figure(std::string_view title, const std::vector<Series>& series, double bottom,
                   std::string_view svg) {
  std::string legend;
  for (size_t i = 0; i < series.size(); ++i) {
    if (series[i].name.empty()) continue;
    legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span> )", colour(i),
                          escape_html(series[i].name));
  }
  return fmt::format(R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" role="img" )"
                     R"(aria-label="{0}">{3}</svg><div class="legend">{4}</div></figure>)",
                     escape_html(title), kWidth, bottom + 44, svg, legend);
}

std::string point_chart(const Chart& chart, bool joined) {
  constexpr double kLeft = 76;
  constexpr double kBottom = 300;
  const auto shown = [&](const ChartPoint& p) { return drawable(chart.x, p.x) && drawable(chart.y, p.y); };
  std::vector<double> xs;
  std::vector<double> ys;
  for (const ChartSeries& series : chart.series) {
    for (const ChartPoint& point : series.points) {
      if (!shown(point)) continue;
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  }
  const Scale x(chart.x, std::move(xs), kLeft, kRight);
  const Scale y(chart.y, std::move(ys), kBottom, kTop);
  std::string svg = x_axis(x, chart.x.title, kLeft, kBottom);
  for (const double tick : y.ticks()) {
    svg += grid_line(kLeft, y(tick), kRight, y(tick)) + text_at(kLeft - 6, y(tick) + 4, "end", number(tick));
  }
  svg += fmt::format(R"svg(<g transform="rotate(-90)">{}</g>)svg",
                     text_at(-(kTop + kBottom) / 2, 14, "middle", chart.y.title));
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const ChartSeries& series = chart.series[i];
    std::string line;
    for (const ChartPoint& point : series.points) {
      if (!shown(point)) continue;
      line += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
      if (joined && (series.dashed || series.points.size() > kMostMarkers)) continue;
      svg += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"><title>{} ({}, {})</title></circle>)",
          x(point.x), y(point.y), colour(i), escape_html(point.label.empty() ? series.name : point.label),
          number(point.x), number(point.y));
    }
    if (!joined) continue;
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"{}/>)", line,
                       colour(i), series.dashed ? R"( stroke-dasharray="6 4")" : "");
  }
  return figure(chart.title, chart.series, kBottom, svg);
}

}  // namespace

std::string line_chart(const Chart& chart) { return point_chart(chart, true); }
std::string scatter_chart(const Chart& chart) { return point_chart(chart, false); }

std::string bar_chart(const BarChart& chart) {
  const auto value_of = [&](const BarSeries& series, size_t row) {
    return row < series.values.size() && drawable({}, series.values[row]) ? std::max(series.values[row], 0.0)
                                                                          : 0;
  };
  size_t longest = 0;
  std::vector<double> ends;
  for (size_t row = 0; row < chart.categories.size(); ++row) {
    longest = std::max(longest, chart.categories[row].size());
    double sum = 0;
    for (const BarSeries& series : chart.series) {
      sum += value_of(series, row);
      ends.push_back(chart.stacked ? sum : value_of(series, row));
    }
  }
  const double left = std::min(16 + 6.8 * longest, kWidth / 2);
  const double bar = chart.stacked || chart.series.size() == 1 ? 18 : 11;
  const double pitch = bar * (chart.stacked ? 1 : std::max<size_t>(chart.series.size(), 1)) + 8;
  const double bottom = kTop + pitch * chart.categories.size();
  const Scale x({.from_zero = true}, std::move(ends), left, kRight);
  std::string svg = x_axis(x, chart.unit, left, bottom);
  for (size_t row = 0; row < chart.categories.size(); ++row) {
    const double top = kTop + pitch * row;
    svg += text_at(left - 6, top + pitch / 2 + 4, "end", chart.categories[row]);
    double start = 0;
    for (size_t i = 0; i < chart.series.size(); ++i) {
      const double value = value_of(chart.series[i], row);
      svg += fmt::format(
          R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" fill="{}"><title>{}: {}</title></rect>)",
          x(start), top + 4 + (chart.stacked ? 0 : bar * i), x(start + value) - x(start), bar, colour(i),
          escape_html(chart.series[i].name), number(value));
      if (chart.stacked) start += value;
    }
  }
  return figure(chart.title, chart.series, bottom, svg);
}

std::string escape_html(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t valid = std::min(find_invalid_utf8(text), text.size());
    for (const char c : text.substr(0, valid)) {
      if (c == '&' || c == '<' || c == '>' || c == '"' || c == '\'') {
        out += fmt::format("&#{};", static_cast<int>(c));
      } else if ((static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\t') || c == '\x7f') {
        out += "\uFFFD";
      } else {
        out += c;
      }
    }
    if (valid < text.size()) out += "\uFFFD";
    text.remove_prefix(std::min(valid + 1, text.size()));
  }
  return out;
}

}  // namespace keel
