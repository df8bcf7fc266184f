// Part of simd.cpp: the loss and the optimizer.

namespace keel::simd::HWY_NAMESPACE {

// A long sum of positive terms, in stages so that small terms are not lost beside a large total.
template <class Term>
HWY_INLINE double staged_sum(const float* numbers, int64_t size, Term term) {
  constexpr int64_t kStage = 64 * kLanes;
  double sum = 0;
  for (int64_t first = 0; first < size; first += kStage) {
    sum +=
        sum_over(std::min(kStage, size - first), [&](auto at) HWY_ATTR { return term(at, numbers + first); });
  }
  return sum;
}

inline void log_sum_exp(const Matrix& logits, float scale, float* out) {
  for_each_row(logits, [&](int64_t row, auto spare) HWY_ATTR {
    const float* numbers = read_row(logits, row, spare(0));
    const Vector lowest = all(-INFINITY);
    Vector peaks = lowest;
    for_each_vector(logits.columns,
                    [&](auto at) HWY_ATTR { peaks = hn::Max(peaks, at.read(numbers, lowest)); });
    const float peak = hn::ReduceMax(kFloats, peaks);
    const double total = staged_sum(numbers, logits.columns, [&](auto at, const float* stage) HWY_ATTR {
      return exponential((at.read(stage, lowest) - all(peak)) * all(scale));
    });
    out[row] = static_cast<float>(double{peak} * scale + std::log(total));
  });
}

inline void cross_entropy_backward(const Matrix& logits, const float* log_sum_exp, const int64_t* labels,
                                   float scale, float weight, bool is_tanh) {
  const float factor = scale * weight;
  for_each_row(logits, [&](int64_t row, auto spare) HWY_ATTR {
    float* numbers = read_row(logits, row, spare(0));
    const Vector log_total = all(log_sum_exp[row]);
    const float labelled = labels[row] >= 0 && is_tanh ? numbers[labels[row]] : 0;
    for_each_vector(logits.columns, [=](auto at) HWY_ATTR {
      const Vector x = at.read(numbers);
      const Vector slope = exponential(hn::MulSub(x, all(scale), log_total)) * all(factor);
      at.write(numbers, is_tanh ? slope * hn::NegMulAdd(x, x, all(1)) : slope);
    });
    if (labels[row] >= 0) numbers[labels[row]] -= factor * (1 - labelled * labelled);
    write_row(logits, row, numbers);
  });
}

inline constexpr int64_t kFlatTaskSize = 1 << 17;

inline double sum_squares(const float* x, int64_t size) {
  std::vector<double> sums(ceil_div(size, kFlatTaskSize));
  run_tasks(std::ssize(sums), [&](int64_t task) HWY_ATTR {
    const int64_t first = task * kFlatTaskSize;
    sums[task] =
        staged_sum(x + first, std::min(kFlatTaskSize, size - first),
                   [](auto at, const float* stage) HWY_ATTR { return at.read(stage) * at.read(stage); });
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

inline void adamw(const AdamCall& call, const AdamStep& step) {
  run_tasks(ceil_div(call.size, kFlatTaskSize), [&](int64_t task) HWY_ATTR {
    const auto constant = [](double number) HWY_ATTR { return all(static_cast<float>(number)); };
    const Vector gradient_scale = all(call.gradient_scale);
    const Vector beta1 = constant(step.beta1);
    const Vector beta2 = constant(step.beta2);
    const Vector gain1 = constant(1 - step.beta1);
    const Vector gain2 = constant(1 - step.beta2);
    const Vector correction = constant(1 / step.root_correction);
    const Vector eps = constant(step.eps);
    const Vector decay_factor = constant(step.decay_factor);
    const Vector step_size = constant(step.step_size);

    const int64_t first = task * kFlatTaskSize;
    const int64_t size = std::min(kFlatTaskSize, call.size - first);
    float* weights = call.weight + first;
    float* gradients = call.gradient + first;
    float* moments1 = call.moment1 + first;
    float* moments2 = call.moment2 + first;
    for_each_vector(size, [&](auto at) HWY_ATTR {
      const Vector gradient = at.read(gradients) * gradient_scale;
      const Vector moment1 = hn::MulAdd(at.read(moments1), beta1, gradient * gain1);
      const Vector moment2 = hn::MulAdd(at.read(moments2), beta2, gradient * gradient * gain2);
      const Vector direction = moment1 / hn::MulAdd(hn::Sqrt(moment2), correction, eps);
      at.write(weights, hn::NegMulAdd(step_size, direction, at.read(weights) * decay_factor));
      at.write(moments1, moment1);
      at.write(moments2, moment2);
      at.write(gradients, all(0));
    });
    if (call.rounded.data != nullptr) write_row(call.rounded.part(0, 1, first, size), 0, weights);
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
