// What all kinds of chart share: scales, axes, and the figure with its legend and its table of values.
// Places across a chart are percentages of its width, and places down it are pixels.
#pragma once

#include "charts/chart.h"

namespace keel {

bool is_drawable(const ChartAxis& axis, double value);

// Maps values to places between `from` and `to`.
class ChartScale {
 public:
  ChartScale(const ChartAxis& axis, std::vector<double> values, double from, double to);

  double operator()(double value) const {
    return from_ + (warp(value) - low_) / (high_ - low_) * (to_ - from_);
  }
  const std::vector<double>& ticks() const { return ticks_; }
  // A text for each tick, with as many digits as tell them apart.
  std::vector<std::string> labels() const;

 private:
  double warp(double value) const;
  void choose_ticks(bool whole);

  bool log_;
  double from_;
  double to_;
  double low_ = 0;
  double high_ = 1;
  double step_ = 0;  // between evenly spaced ticks; else 0
  std::vector<double> ticks_;
};

class ChartFigure {
 public:
  // `columns` head the table of values, in which each row starts with its series' name.
  ChartFigure(std::string title, double height, const std::vector<std::string>& columns);

  void x_axis(const ChartScale& scale, std::string_view title);
  void y_axis(const ChartScale& scale, std::string_view title);
  // The name of a row of bars or spans, with its baseline at `y`.
  void row_name(std::string_view name, double y);

  // `key` is the class of its sign in the legend: "box", "line", "dash", "tick" or "dot"; empty for none.
  void begin_series(std::string_view name, size_t colour, std::string_view key);
  // A row of that series' values, from cells that `cell` has made. Returns the attribute by which a mark
  // refers to it; a line refers to its first.
  std::string add_row(const std::vector<std::string>& cells);
  void draw(std::string_view svg) { svg_ += svg; }

  std::string html(std::string_view note = {}, std::string_view style_class = {}) const;

  static std::string cell(double value);
  static std::string cell(std::string_view text);

 private:
  std::string title_;
  double height_;
  double margin_ = 8;  // at the left
  std::string svg_;
  std::string legend_;
  std::string columns_;
  std::string series_;
  int64_t series_count_ = 0;
  int64_t row_count_ = 0;
};

}  // namespace keel
