// Part of simd.cpp: rotation, activations, and the end of a residual branch.

namespace keel::simd::HWY_NAMESPACE {

inline void rope(const Matrix& x, const Matrix& rotation, int64_t head_dim, bool backward) {
  const int64_t half = rotation.columns / 2;
  for_each_row(x, [&](int64_t row, auto spare) HWY_ATTR {
    const auto* cosines = static_cast<const float*>(rotation.row(row));
    float* heads = read_row(x, row, spare(0));
    for (float* head = heads; head < heads + x.columns; head += head_dim) {
      for_each_vector(half, [&](auto at) HWY_ATTR {
        const Vector cosine = at.read(cosines);
        const Vector sine = at.read(cosines + half) * all(backward ? -1 : 1);
        const Vector left = at.read(head);
        const Vector right = at.read(head + half);
        at.write(head, left * cosine - right * sine);
        at.write(head + half, right * cosine + left * sine);
      });
    }
    write_row(x, row, heads);
  });
}

// Every activation is x times a share that rises from 0 to 1.
struct Share {
  Vector value;
  Vector slope;
};

HWY_INLINE Share logistic(Vector x) {
  const Vector odds = exponential(hn::Neg(hn::Abs(x)));
  const Vector larger = all(1) / (all(1) + odds);
  const Vector smaller = odds * larger;
  return {hn::IfThenElse(x < all(0), smaller, larger), smaller * larger};
}

// The normal distribution, by Abramowitz and Stegun's formula 26.2.17, which errs by less than 7.5e-8.
HWY_INLINE Share normal(Vector x) {
  const Vector density =
      exponential(all(-0.5F) * x * x) * all(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
  const Vector t = all(1) / hn::MulAdd(all(0.2316419F), hn::Abs(x), all(1));
  Vector series = all(0);
  for (const float coefficient : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = (series + all(coefficient)) * t;
  }
  const Vector tail = density * series;
  return {hn::IfThenElse(x < all(0), tail, all(1) - tail), density};
}

HWY_INLINE Share share_of(Vector x, Activation activation) {
  if (activation == Activation::kSilu) return logistic(x);
  if (activation == Activation::kGelu) return normal(x);
  if (activation == Activation::kRelu) return {hn::IfThenElseZero(x > all(0), all(1)), all(0)};
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  const Vector twice_root = all(2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>);
  const Vector cubic = all(0.044715F) * x * x;
  const Share share = logistic(twice_root * x * (all(1) + cubic));
  return {share.value, share.slope * twice_root * hn::MulAdd(all(3), cubic, all(1))};
}

inline void activation_forward(const Matrix& gate_up, const Matrix& out, Activation activation) {
  const bool gated = gate_up.columns != out.columns;
  for_each_row(gate_up, [&](int64_t row, auto spare) HWY_ATTR {
    const float* in = read_row(gate_up, row, spare(0));
    float* result = row_to_fill(out, row, spare(1));
    const float* factors = in + out.columns;
    for_each_vector(out.columns, [=](auto at) HWY_ATTR {
      const Vector active = at.read(in) * share_of(at.read(in), activation).value;
      at.write(result, gated ? active * at.read(factors) : active);
    });
    write_row(out, row, result);
  });
}

inline void activation_backward(const Matrix& gradient, const Matrix& gate_up, Activation activation) {
  const bool gated = gate_up.columns != gradient.columns;
  for_each_row(gate_up, [&](int64_t row, auto spare) HWY_ATTR {
    float* in = read_row(gate_up, row, spare(0));
    float* upstream = read_row(gradient, row, spare(1));
    float* factors = in + gradient.columns;
    for_each_vector(gradient.columns, [=](auto at) HWY_ATTR {
      const Vector x = at.read(in);
      const Vector factor = gated ? at.read(factors) : all(1);
      const Vector slope = at.read(upstream);
      const Share share = share_of(x, activation);
      at.write(in, slope * factor * hn::MulAdd(x, share.slope, share.value));
      if (gated) at.write(factors, slope * x * share.value);
      at.write(upstream, x * share.value * factor);
    });
    write_row(gate_up, row, in);
    write_row(gradient, row, upstream);
  });
}

inline void xielu(const Matrix& x, const Matrix& out, const float* coefficients, float* sums) {
  for_each_row(x, [&](int64_t row, auto spare) HWY_ATTR {
    const Vector p = all(coefficients[0]);
    const Vector n = all(coefficients[1]);
    const Vector beta = all(coefficients[2]);
    const Vector eps = all(coefficients[3]);
    float* in = read_row(x, row, spare(0));
    float* result = sums != nullptr ? read_row(out, row, spare(1)) : row_to_fill(out, row, spare(1));
    Vector p_sum = all(0);
    Vector n_sum = all(0);
    for_each_vector(x.columns, [&](auto at) HWY_ATTR {
      const Vector number = at.read(in);
      const auto is_above = number > all(0);
      const Vector power = exponential(hn::Min(number, eps));
      const Vector above = hn::IfThenElseZero(is_above, number * number);
      const Vector below = hn::IfThenZeroElse(is_above, power - all(1) - number);
      if (sums != nullptr) {
        const Vector upstream = at.read(result);
        p_sum += upstream * above;
        n_sum += upstream * below;
        const Vector slope_below = n * (hn::IfThenElseZero(number < eps, power) - all(1));
        at.write(in, upstream * (beta + hn::IfThenElse(is_above, all(2) * p * number, slope_below)));
      }
      at.write(result, p * above + n * below + beta * number);
    });
    write_row(out, row, result);
    if (sums == nullptr) return;
    write_row(x, row, in);
    sums[2 * row] = hn::ReduceSum(kFloats, p_sum);
    sums[2 * row + 1] = hn::ReduceSum(kFloats, n_sum);
  });
}

using Bits = hn::Vec<hn::ScalableTag<uint32_t>>;

HWY_INLINE Bits mix(Bits x) {
  x = (x ^ hn::ShiftRight<16>(x)) * hn::Set(kBits, kMixA);
  x = (x ^ hn::ShiftRight<15>(x)) * hn::Set(kBits, kMixB);
  return x ^ hn::ShiftRight<15>(x);
}

inline void dropout_add(const Matrix& branch, const Matrix& residual, float scale,
                        const DropoutCall& dropout) {
  const bool drops = dropout.token_keys != nullptr;
  for_each_row(branch, [&](int64_t row, auto spare) HWY_ATTR {
    float* numbers = read_row(branch, row, spare(0));
    const float* kept = read_row(residual, row, spare(1));
    const Bits key =
        mix(hn::Set(kBits, drops ? static_cast<uint32_t>(dropout.token_keys[row]) ^ dropout.site_key : 0));
    for_each_vector(branch.columns, [&](auto at) HWY_ATTR {
      Vector scaled = at.read(numbers) * all(scale);
      if (drops) {
        const Bits bits =
            mix(key + hn::Iota(kBits, static_cast<uint32_t>(at.index)) * hn::Set(kBits, kMixStep));
        scaled =
            hn::IfThenZeroElse(hn::RebindMask(kFloats, bits < hn::Set(kBits, dropout.threshold)), scaled);
      }
      at.write(numbers, kept == nullptr ? scaled : scaled + at.read(kept));
    });
    write_row(branch, row, numbers);
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
