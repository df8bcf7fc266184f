// The kernels of a mixture of experts. A team takes a row.
#pragma once

#include "engine/kernels/cuda/pointwise.h"

namespace keel::cuda {

// Backward if it has `weights_gradient`, and then it overwrites as Activate does.
struct ExpertActivate {
  Matrix gate_up, out;
  int columns;  // of `out`
  Curve curve;
  float limit, sharpness;
  const float* weights;
  float* weights_gradient;

  struct Point {
    float value, by_gate, by_up;
  };

  KEEL_DEVICE Point at(float gate, float up) const {
    if (limit == 0) {
      const CurvePoint point = curve_at(curve, gate);
      return {point.value * up, point.slope * up, point.value};
    }
    const bool is_up_cut = fabsf(up) > limit;
    const float factor = (is_up_cut ? copysignf(limit, up) : up) + 1;
    const CurvePoint point = curve_at(Curve::kSilu, sharpness * (gate > limit ? limit : gate));
    return {point.value / sharpness * factor, gate > limit ? 0 : point.slope * factor,
            is_up_cut ? 0 : point.value / sharpness};
  }

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    const bool backward = weights_gradient != nullptr;
    const bool is_interleaved = limit > 0;
    const float weight = weights[row];
    float sum = 0;
    for_packs<W>(team, columns, [&](int column) {
      const int places[2] = {is_interleaved ? 2 * column : column,
                             is_interleaved ? 2 * column + W : columns + column};
      Pack<W> packs[2] = {load<T, W>(gate_up, row, places[0]), load<T, W>(gate_up, row, places[1])};
      Pack<W> result = load<T, W>(backward ? out : Matrix(), row, column);
      const auto apply = [&](float& gate, float& up, float& number) {
        const Point point = at(gate, up);
        sum += number * point.value;
        gate = number * weight * point.by_gate;
        up = number * weight * point.by_up;
        number = point.value * weight;
      };
      // In each loop the indices are known once it is unrolled, so the packs stay in registers.
      if (is_interleaved) {
        for (int i = 0; i < W; ++i)
          apply(packs[2 * i / W].at[2 * i % W], packs[(2 * i + 1) / W].at[(2 * i + 1) % W], result.at[i]);
      } else {
        for (int i = 0; i < W; ++i) apply(packs[0].at[i], packs[1].at[i], result.at[i]);
      }
      store<T, W>(out, row, column, result);
      if (backward) store<T, W>(gate_up, row, places[0], packs[0]);
      if (backward) store<T, W>(gate_up, row, places[1], packs[1]);
    });
    if (!backward) return;
    sum = team.sum(sum);
    if (team.thread() == 0) weights_gradient[row] = sum;
  }
};

struct SumRows {
  Matrix rows, out;
  int columns, places_a_row;
  const int64_t* places;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    for_packs<W>(team, columns, [&](int column) {
      Pack<W> sums{};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int term = 0; term < places_a_row; ++term) {
        const int64_t place = places[row * places_a_row + term];
        const Pack<W> terms = load<T, W>(place < 0 ? Matrix() : rows, place, column);
        for (int i = 0; i < W; ++i) sums.at[i] += terms.at[i];
      }
      store<T, W>(out, row, column, sums);
    });
  }
};

}  // namespace keel::cuda
