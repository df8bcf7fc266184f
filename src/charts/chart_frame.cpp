#include "charts/chart_frame.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"

namespace keel {
namespace {

// Of the text, on average.
constexpr double kLetterPixels = 7;

// In the unit that suits `largest`; exact for multiples of `step`, or to four digits if that is 0.
std::string tick_label(double value, double largest, double step) {
  if (value == 0) return "0";
  if (largest >= 1e15 || largest < 1e-4) return fmt::format("{:.{}g}", value, step > 0 ? 10 : 4);
  const int thousands = largest < (step > 0 ? 1e5 : 1e4) ? 0 : static_cast<int>(std::log10(largest) / 3);
  const double unit = std::pow(1000, thousands);
  if (thousands == 0 && std::abs(value) >= 1000 && (step == 0 || step >= 1))
    return format_count(std::llround(value));
  const std::string_view suffix = thousands == 0 ? "" : std::string_view("kMGT").substr(thousands - 1, 1);
  if (step == 0) return fmt::format("{:.4g}{}", value / unit, suffix);
  const int decimals = std::max(static_cast<int>(std::ceil(-std::log10(step / unit) - 1e-9)), 0);
  return fmt::format("{:.{}f}{}", value / unit, decimals, suffix);
}

size_t longest(const std::vector<std::string>& labels) {
  size_t most = 0;
  for (const std::string& label : labels) most = std::max(most, label.size());
  return most;
}

// So that it fits a telephone's screen. The whole is shown on hover.
std::string shortened(std::string_view text) {
  constexpr size_t kMostLetters = 44;
  size_t letters = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xC0) != 0x80 && ++letters > kMostLetters) return fmt::format("{}…", text.substr(0, i));
  }
  return std::string(text);
}

}  // namespace

bool is_drawable(const ChartAxis& axis, double value) {
  return std::abs(value) < 1e100 && (!axis.log || value > 1e-100);
}

ChartScale::ChartScale(const ChartAxis& axis, std::vector<double> values, double from, double to)
    : log_(axis.log), from_(from), to_(to), ticks_(axis.ticks) {
  std::erase_if(ticks_, [&](double tick) { return !is_drawable(axis, tick); });
  values.insert(values.end(), ticks_.begin(), ticks_.end());
  if (axis.from_zero && !log_) values.push_back(0);
  if (values.empty()) values.push_back(1);
  low_ = warp(std::ranges::min(values));
  high_ = warp(std::ranges::max(values));
  if (high_ - low_ <= std::max(std::abs(high_) * 1e-9, 1e-100))
    high_ = low_ + (low_ == 0 || log_ ? 1 : std::abs(low_) + 1e-90);
  if (ticks_.empty()) choose_ticks(axis.whole);
}

double ChartScale::warp(double value) const { return log_ ? std::log10(value) : value; }

void ChartScale::choose_ticks(bool whole) {
  const double rough = (high_ - low_) / 6;
  const double decade = std::pow(10, std::floor(std::log10(rough)));
  double step = decade * (rough > 5 * decade ? 10 : rough > 2 * decade ? 5 : rough > decade ? 2 : 1);
  if (whole) step = std::max(step, 1.0);
  if (log_) step = std::ceil(rough);
  // Shares that add up to 100 may come to a little more.
  const int64_t first = std::llround(std::floor(low_ / step + 1e-6));
  const int64_t last = std::max<int64_t>(std::llround(std::ceil(high_ / step - 1e-6)), first + 1);
  for (int64_t i = first; i <= last; ++i) ticks_.push_back(log_ ? std::pow(10, i * step) : i * step);
  low_ = first * step;
  high_ = last * step;
  step_ = log_ ? 0 : step;
}

std::vector<std::string> ChartScale::labels() const {
  std::vector<std::string> labels;
  for (const double tick : ticks_)
    labels.push_back(tick_label(tick, step_ > 0 ? std::max(-low_, high_) : std::abs(tick), step_));
  return labels;
}

ChartFigure::ChartFigure(std::string title, double height, const std::vector<std::string>& columns)
    : title_(std::move(title)), height_(height), columns_(cell("series")) {
  for (const std::string& column : columns) columns_ += "," + cell(column);
}

void ChartFigure::x_axis(const ChartScale& scale, std::string_view title) {
  constexpr double kNarrowestPixels = 200;
  const std::vector<std::string> labels = scale.labels();
  const bool is_crowded = kLetterPixels * (longest(labels) + 1) * (labels.size() - 1) > kNarrowestPixels;
  for (size_t i = 0; i < labels.size(); ++i) {
    svg_ += fmt::format(R"(<line class="grid" x1="{0:.2f}%" x2="{0:.2f}%" y1="0" y2="{1}"/>)"
                        R"(<text class="middle{2}" x="{0:.2f}%" y="{3}">{4}</text>)",
                        scale(scale.ticks()[i]), height_, is_crowded && i % 2 == 1 ? " spare" : "",
                        height_ + 17, labels[i]);
  }
  svg_ +=
      fmt::format(R"(<text class="middle axis" x="50%" y="{}">{}</text>)", height_ + 36, escape_html(title));
}

void ChartFigure::y_axis(const ChartScale& scale, std::string_view title) {
  const std::vector<std::string> labels = scale.labels();
  margin_ = 28 + kLetterPixels * longest(labels);
  for (size_t i = 0; i < labels.size(); ++i) {
    const double y = scale(scale.ticks()[i]);
    svg_ += fmt::format(R"(<line class="grid" x1="0" x2="100%" y1="{0:.1f}" y2="{0:.1f}"/>)"
                        R"(<text class="end" x="-7" y="{1:.1f}">{2}</text>)",
                        y, y + 4, labels[i]);
  }
  svg_ += fmt::format(R"svg(<text class="middle axis" transform="rotate(-90)" x="{}" y="{}">{}</text>)svg",
                      -height_ / 2, 11 - margin_, escape_html(title));
}

void ChartFigure::row_name(std::string_view name, double y) {
  svg_ += fmt::format(R"(<text class="row" x="4" y="{:.1f}">{}</text>)", y, escape_html(shortened(name)));
}

void ChartFigure::begin_series(std::string_view name, size_t colour, std::string_view key) {
  colour %= kChartColours;
  if (!name.empty() && !key.empty())
    legend_ += fmt::format(R"(<span><i class="{} c{}"></i>{}</span> )", key, colour, escape_html(name));
  const bool is_first = series_count_++ == 0;
  svg_ += fmt::format(R"({}<g class="c{}">)", is_first ? "" : "</g>", colour);
  series_ += fmt::format(R"({}{{"name":{},"rows":[)", is_first ? "" : "]},", cell(name));
  row_count_ = 0;
}

std::string ChartFigure::add_row(const std::vector<std::string>& cells) {
  series_ += fmt::format("{}[{}]", row_count_ == 0 ? "" : ",", fmt::join(cells, ","));
  return fmt::format(R"(data-row="{} {}")", series_count_ - 1, row_count_++);
}

std::string ChartFigure::html(std::string_view note, std::string_view style_class) const {
  constexpr double kAxisPixels = 42;
  const bool has_series = series_count_ > 0;
  const std::string values =
      fmt::format(R"({{"columns":[{}],"series":[{}{}]}})", columns_, series_, has_series ? "]}" : "");
  return fmt::format(
      R"(<figure class="{0}" data-values="{1}"><figcaption>{2}</figcaption>)"
      R"(<div class="plot" style="padding-left:{3}px"><svg width="100%" height="{4}" role="img" )"
      R"(aria-label="{2}">{5}{6}</svg></div><div class="legend">{7}</div><small>{8}</small></figure>)",
      style_class, escape_html(values), escape_html(title_), margin_, height_ + kAxisPixels, svg_,
      has_series ? "</g>" : "", legend_, escape_html(note));
}

std::string ChartFigure::cell(double value) {
  return value == std::floor(value) && std::abs(value) < 1e18 ? fmt::format("{:.0f}", value)
                                                              : fmt::format("{:.8g}", value);
}

// As JSON, but for the control characters and broken UTF-8 that escape_html will replace.
std::string ChartFigure::cell(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n' || c == '\t') quoted += '\\';
    quoted += c == '\n' ? 'n' : c == '\t' ? 't' : c;
  }
  return quoted + '"';
}

}  // namespace keel
