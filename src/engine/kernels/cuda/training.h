// The cross-entropy, with a team for each token, and the optimizer, with one for each segment of a flat
// tensor.
#pragma once

#include <cfloat>

#include "engine/kernels/cuda/packs.h"

namespace keel::cuda {

// In one pass: each thread's sum is scaled down whenever it meets a larger logit.
struct LogSumExp {
  Matrix logits;
  int columns;
  float scale;
  float* out;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    float peak = -FLT_MAX;
    float sum = 0;
    for_packs<W>(team, columns, [&](int column) {
      const Pack<W> x = load<T, W>(logits, team.index(), column);
      const float earlier = peak;
      for (int i = 0; i < W; ++i) peak = fmaxf(peak, x.at[i] * scale);
      sum *= expf(earlier - peak);
      for (int i = 0; i < W; ++i) sum += expf(x.at[i] * scale - peak);
    });
    const float highest = team.max(peak);
    sum = team.sum(sum * expf(peak - highest));
    if (team.thread() == 0) out[team.index()] = highest + logf(sum);
  }
};

struct CrossEntropyBackward {
  Matrix logits;
  int columns;
  float scale, weight;
  const float* log_sum_exp;
  const int64_t* labels;
  bool is_tanh;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    const float shift = log_sum_exp[row];
    const auto label = static_cast<int>(labels[row]);
    for_packs<W>(team, columns, [&](int column) {
      Pack<W> x = load<T, W>(logits, row, column);
      for (int i = 0; i < W; ++i) {
        const float slope = is_tanh ? 1 - x.at[i] * x.at[i] : 1;
        x.at[i] =
            (expf(x.at[i] * scale - shift) - (column + i == label ? 1.0F : 0.0F)) * scale * weight * slope;
      }
      store<T, W>(logits, row, column, x);
    });
  }
};

// A flat tensor is seen as rows of this length, the last of which may be short.
inline constexpr int kSegment = 1 << 14;

KEEL_DEVICE int stretch_length(int64_t size, int64_t row) {
  return static_cast<int>(size - row * kSegment < kSegment ? size - row * kSegment : kSegment);
}

struct SumSquares {
  Matrix x;
  int64_t size;
  float* sums;  // one a team

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    float sum = 0;
    for_packs<W>(team, stretch_length(size, team.index()), [&](int column) {
      const Pack<W> pack = load<float, W>(x, team.index(), column);
      for (int i = 0; i < W; ++i) sum += pack.at[i] * pack.at[i];
    });
    sum = team.sum(sum);
    if (team.thread() == 0) sums[team.index()] = sum;
  }
};

KEEL_DEVICE uint32_t bits_of(float x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

// Clips, updates, rounds the weight to T and zeroes the gradient, in one pass.
struct AdamW {
  Matrix weight, gradient, moment1, moment2, rounded;
  int64_t size;
  const float* gradient_scale;
  float rest1, beta2, rest2;  // a rest is 1 - beta
  float eps, decay_factor, step_size, root_correction;
  int32_t* added_bits;  // one a team

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    const float scale = *gradient_scale;
    uint32_t added = 0;
    for_packs<W>(team, stretch_length(size, row), [&](int column) {
      const Pack<W> given = load<float, W>(gradient, row, column);
      Pack<W> w = load<float, W>(weight, row, column);
      Pack<W> m = load<float, W>(moment1, row, column);
      Pack<W> v = load<float, W>(moment2, row, column);
      const Pack<W> earlier = load<T, W>(rounded, row, column);
      for (int i = 0; i < W; ++i) {
        added -= bits_of(w.at[i]) + bits_of(m.at[i]) + bits_of(v.at[i]) + bits_of(earlier.at[i]);
        const float g = given.at[i] * scale;
        m.at[i] += (g - m.at[i]) * rest1;
        v.at[i] = v.at[i] * beta2 + g * g * rest2;
        w.at[i] = w.at[i] * decay_factor - step_size * m.at[i] / (sqrtf(v.at[i]) / root_correction + eps);
        added += bits_of(w.at[i]) + bits_of(m.at[i]) + bits_of(v.at[i]);
        if (rounded.data != nullptr) added += bits_of(to_float(narrow<T>(w.at[i])));
      }
      store<float, W>(weight, row, column, w);
      store<float, W>(moment1, row, column, m);
      store<float, W>(moment2, row, column, v);
      store<float, W>(gradient, row, column, {});
      store<T, W>(rounded, row, column, w);
    });
    // A team adds floats, in which the sums of bytes are exact.
    uint32_t total = 0;
    for (int shift = 0; shift < 32; shift += 8)
      total += static_cast<uint32_t>(team.sum(static_cast<float>(added >> shift & 0xFF))) << shift;
    if (team.thread() == 0) added_bits[row] = static_cast<int32_t>(total);
  }
};

}  // namespace keel::cuda
