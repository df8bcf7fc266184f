// The kernels that need nothing of a row but the number at hand, or its partner. A team takes a row.
#pragma once

#include "engine/kernels/cuda/packs.h"
#include "engine/kernels/settings.h"

namespace keel::cuda {

KEEL_DEVICE uint32_t mix(uint32_t x) {
  x = (x ^ x >> 16) * kMixA;
  x = (x ^ x >> 15) * kMixB;
  return x ^ x >> 15;
}

struct DropoutAdd {
  Matrix branch, residual;
  int columns;
  float scale;
  const int64_t* token_keys;  // null without dropout
  uint32_t site_key, threshold;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    const uint32_t row_key =
        token_keys == nullptr ? 0 : mix(static_cast<uint32_t>(token_keys[row]) ^ site_key);
    for_packs<W>(team, columns, [&](int column) {
      const Pack<W> x = load<T, W>(branch, row, column);
      Pack<W> sum = load<T, W>(residual, row, column);
      for (int i = 0; i < W; ++i) {
        const bool is_dropped =
            token_keys != nullptr && mix(row_key + static_cast<uint32_t>(column + i) * kMixStep) < threshold;
        sum.at[i] += x.at[i] * (is_dropped ? 0 : scale);
      }
      store<T, W>(branch, row, column, sum);
    });
  }
};

struct Rope {
  Matrix x, rotation;
  int heads, head_dim, pairs;  // the pairs of a head that are rotated
  float direction;             // 1, or -1 to turn back

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    for_packs<W>(team, heads * pairs, [&](int index) {
      const int pair = index % pairs;
      const int column = index / pairs * head_dim + pair;
      const Pack<W> cosine = load<float, W>(rotation, row, pair);
      const Pack<W> sine = load<float, W>(rotation, row, pairs + pair);
      Pack<W> first = load<T, W>(x, row, column);
      Pack<W> second = load<T, W>(x, row, column + pairs);
      for (int i = 0; i < W; ++i) {
        const float a = first.at[i];
        const float b = second.at[i];
        first.at[i] = a * cosine.at[i] - b * sine.at[i] * direction;
        second.at[i] = b * cosine.at[i] + a * sine.at[i] * direction;
      }
      store<T, W>(x, row, column, first);
      store<T, W>(x, row, column + pairs, second);
    });
  }
};

// In the order of keel::Activation.
enum class Curve : uint8_t { kSilu, kGeluTanh, kGelu, kRelu };

struct CurvePoint {
  float value, slope;
};

KEEL_DEVICE CurvePoint curve_at(Curve curve, float x) {
  if (curve == Curve::kRelu) return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  if (curve == Curve::kGelu) {
    const float share = 0.5F + 0.5F * erff(x * 0.70710678F);
    return {x * share, share + x * 0.39894228F * expf(-0.5F * x * x)};
  }
  // Both others are x times the logistic function of something.
  constexpr float kLinear = 1.59576912F;
  constexpr float kCubic = kLinear * 0.044715F;
  const bool is_silu = curve == Curve::kSilu;
  const float share = 1 / (1 + expf(is_silu ? -x : -x * (kLinear + kCubic * x * x)));
  return {x * share, share + x * share * (1 - share) * (is_silu ? 1 : kLinear + 3 * kCubic * x * x)};
}

// Backward, `out` comes as its own gradient, and `gate_up` is left as its.
struct Activate {
  Matrix gate_up, out;
  int columns;  // of `out`
  Curve curve;
  bool gated, backward;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    for_packs<W>(team, columns, [&](int column) {
      Pack<W> x = load<T, W>(gate_up, row, column);
      Pack<W> factor = load<T, W>(gated ? gate_up : Matrix(), row, columns + column);
      const Pack<W> upstream = load<T, W>(backward ? out : Matrix(), row, column);
      Pack<W> result{};
      for (int i = 0; i < W; ++i) {
        const CurvePoint point = curve_at(curve, x.at[i]);
        const float other = gated ? factor.at[i] : 1;
        result.at[i] = point.value * other;
        x.at[i] = upstream.at[i] * other * point.slope;
        factor.at[i] = upstream.at[i] * point.value;
      }
      store<T, W>(out, row, column, result);
      if (backward) store<T, W>(gate_up, row, column, x);
      if (backward && gated) store<T, W>(gate_up, row, columns + column, factor);
    });
  }
};

// Backward if it has `sums`, and then it overwrites as Activate does.
struct Xielu {
  Matrix x, out;
  Matrix coefficients;  // fp32, padded to a whole pack
  int columns;
  float* sums;

  template <class T, int W, class Team>
  KEEL_DEVICE void run(const Team& team) const {
    const int64_t row = team.index();
    const Pack<kWide> given = load<float, kWide>(coefficients, 0, 0);
    const float p = given.at[0];
    const float n = given.at[1];
    const float beta = given.at[2];
    const float eps = given.at[3];
    float p_sum = 0;
    float n_sum = 0;
    for_packs<W>(team, columns, [&](int column) {
      Pack<W> in = load<T, W>(x, row, column);
      Pack<W> result = load<T, W>(sums != nullptr ? out : Matrix(), row, column);
      for (int i = 0; i < W; ++i) {
        const float number = in.at[i];
        const float power = expm1f(fminf(number, eps));
        const float above = number > 0 ? number * number : 0;
        const float below = number > 0 ? 0 : power - number;
        p_sum += result.at[i] * above;
        n_sum += result.at[i] * below;
        const float slope_below = number < eps ? n * power : -n;
        in.at[i] = result.at[i] * (beta + (number > 0 ? 2 * p * number : slope_below));
        result.at[i] = p * above + n * below + beta * number;
      }
      store<T, W>(out, row, column, result);
      if (sums != nullptr) store<T, W>(x, row, column, in);
    });
    if (sums == nullptr) return;
    p_sum = team.sum(p_sum);
    n_sum = team.sum(n_sum);
    if (team.thread() < 2) sums[2 * row + team.thread()] = team.thread() == 0 ? p_sum : n_sum;
  }
};

}  // namespace keel::cuda
