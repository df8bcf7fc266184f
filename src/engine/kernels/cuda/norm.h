// RMS and layer norms. A row is read several times, all but the first from cache.
#pragma once

#include "engine/kernels/cuda/pointwise.h"

namespace keel::cuda {

struct NormInput {
  Matrix x, weight;
  int columns;
  bool centred;
  float eps, weight_offset;

  template <class T, int W>
  KEEL_DEVICE Pack<W> gain(int column) const {
    Pack<W> pack = load<T, W>(weight, 0, column);
    for (int i = 0; i < W; ++i) pack.at[i] += weight_offset;
    return pack;
  }

  // A row at unit size is (x - mean) * scale.
  struct Moments {
    float mean, scale;
  };

  template <class T, int W, class Team>
  KEEL_DEVICE Moments moments(const Team& team, int64_t row) const {
    const auto mean_of = [&](const auto& term) {
      float sum = 0;
      for_packs<W>(team, columns, [&](int column) {
        const Pack<W> pack = load<T, W>(x, row, column);
        for (int i = 0; i < W; ++i) sum += term(pack.at[i]);
      });
      return team.sum(sum) / static_cast<float>(columns);
    };
    const float mean = centred ? mean_of([](float number) { return number; }) : 0;
    return {mean, 1 / sqrtf(mean_of([&](float number) { return (number - mean) * (number - mean); }) + eps)};
  }
};

// A team takes a row. If `addition` has a branch, which is then x, that is finished first.
struct Normalize {
  NormInput in;
  Matrix bias, out;
  DropoutAdd addition;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    if (addition.branch.data != nullptr) addition.run<T, W>(team);
    const int64_t row = team.index();
    const NormInput::Moments moments = in.moments<T, W>(team, row);
    for_packs<W>(team, in.columns, [&](int column) {
      const Pack<W> x = load<T, W>(in.x, row, column);
      const Pack<W> weight = in.gain<T, W>(column);
      Pack<W> y = load<T, W>(bias, 0, column);
      for (int i = 0; i < W; ++i) y.at[i] += (x.at[i] - moments.mean) * moments.scale * weight.at[i];
      store<T, W>(out, row, column, y);
    });
  }
};

// The teams take the rows in turn. Each adds to its own fp32 row of the sums, so no order depends on timing.
struct NormalizeBackward {
  NormInput in;
  Matrix gradient, skip, weight_sums, bias_sums;
  int64_t rows;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    for (int64_t row = team.index(); row < rows; row += team.count()) run_row<T, W>(team, row);
  }

  template <class T, int W, class Team>
  KEEL_DEVICE void run_row(const Team& team, int64_t row) const {
    const NormInput::Moments moments = in.moments<T, W>(team, row);
    float along = 0;
    float total = 0;
    for_packs<W>(team, in.columns, [&](int column) {
      const Pack<W> x = load<T, W>(in.x, row, column);
      const Pack<W> weight = in.gain<T, W>(column);
      const Pack<W> upstream = load<T, W>(gradient, row, column);
      Pack<W> weight_sum = load<float, W>(weight_sums, team.index(), column);
      Pack<W> bias_sum = load<float, W>(bias_sums, team.index(), column);
      for (int i = 0; i < W; ++i) {
        const float term = upstream.at[i] * (x.at[i] - moments.mean) * moments.scale;
        along += term * weight.at[i];
        total += upstream.at[i] * weight.at[i];
        weight_sum.at[i] += term;
        bias_sum.at[i] += upstream.at[i];
      }
      store<float, W>(weight_sums, team.index(), column, weight_sum);
      store<float, W>(bias_sums, team.index(), column, bias_sum);
    });
    along = team.sum(along) / static_cast<float>(in.columns);
    total = in.centred ? team.sum(total) / static_cast<float>(in.columns) : 0;
    for_packs<W>(team, in.columns, [&](int column) {
      const Pack<W> x = load<T, W>(in.x, row, column);
      const Pack<W> weight = in.gain<T, W>(column);
      const Pack<W> upstream = load<T, W>(gradient, row, column);
      Pack<W> result = load<T, W>(skip, row, column);
      for (int i = 0; i < W; ++i) {
        const float unit = (x.at[i] - moments.mean) * moments.scale;
        result.at[i] += (upstream.at[i] * weight.at[i] - unit * along - total) * moments.scale;
      }
      store<T, W>(gradient, row, column, result);
    });
  }
};

}  // namespace keel::cuda
