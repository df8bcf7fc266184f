// Part of simd.cpp: the loss, the optimizer, and the check of products.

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

// Of a row of bf16 numbers, or 0 if there is none.
inline uint32_t bit_sum(const Matrix& row) {
  const hn::ScalableTag<uint16_t> tag;
  const auto* bits = static_cast<const uint16_t*>(row.data);
  auto sums = hn::Zero(tag);
  for (int64_t i = 0; i < row.columns; i += 2 * kLanes) sums += hn::LoadN(tag, bits + i, row.columns - i);
  return uint32_t{hn::ReduceSum(tag, sums)} << 16;
}

inline uint32_t adamw(const AdamCall& call, const AdamStep& step) {
  std::vector<uint32_t> added_bits(ceil_div(call.size, kFlatTaskSize));
  run_tasks(std::ssize(added_bits), [&](int64_t task) HWY_ATTR {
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
    auto added = hn::Zero(kBits);
    for_each_vector(size, [&](auto at) HWY_ATTR {
      // Gives what that adds to the bits. Lanes past the end are 0 before, and may be anything after.
      const auto replace = [&](float* array, Vector before, Vector after) HWY_ATTR {
        at.write(array, after);
        return hn::BitCast(kBits, at.count == kLanes ? after : at.read(array)) - hn::BitCast(kBits, before);
      };
      const Vector gradient = at.read(gradients) * gradient_scale;
      const Vector weight = at.read(weights);
      const Vector earlier1 = at.read(moments1);
      const Vector earlier2 = at.read(moments2);
      const Vector moment1 = hn::MulAdd(earlier1, beta1, gradient * gain1);
      const Vector moment2 = hn::MulAdd(earlier2, beta2, gradient * gradient * gain2);
      const Vector direction = moment1 / hn::MulAdd(hn::Sqrt(moment2), correction, eps);
      // `added` may be spilled, and then each addition to it waits for the one before to reach memory.
      added += replace(weights, weight, hn::NegMulAdd(step_size, direction, weight * decay_factor)) +
               replace(moments1, earlier1, moment1) + replace(moments2, earlier2, moment2);
      at.write(gradients, all(0));
    });
    added_bits[task] = hn::ReduceSum(kBits, added);
    if (call.rounded.data == nullptr) return;
    const Matrix rounded = call.rounded.part(0, 1, first, size);
    added_bits[task] -= bit_sum(rounded);
    write_row(rounded, 0, weights);
    added_bits[task] += bit_sum(rounded);
  });
  return std::reduce(added_bits.begin(), added_bits.end());
}

inline void probe_rows(const Matrix& x, bool of_columns, const float* vector, float* products,
                       float* squares) {
  if (!of_columns) {
    for_each_row(x, [&](int64_t row, auto spare) HWY_ATTR {
      const float* numbers = read_row(x, row, spare(0));
      Vector product = all(0);
      Vector square = all(0);
      for_each_vector(x.columns, [&](auto at) HWY_ATTR {
        const Vector some = at.read(numbers);
        product = hn::MulAdd(some, at.read(vector), product);
        square = hn::MulAdd(some, some, square);
      });
      products[row] = hn::ReduceSum(kFloats, product);
      squares[row] = hn::ReduceSum(kFloats, square);
    });
    return;
  }
  constexpr int64_t kColumns = 1024;
  run_tasks(ceil_div(x.columns, kColumns), [&](int64_t task) HWY_ATTR {
    const Matrix part = x.part(0, x.rows, task * kColumns, std::min(kColumns, x.columns - task * kColumns));
    float* product = products + task * kColumns;
    float* square = squares + task * kColumns;
    std::fill_n(product, part.columns, 0.0F);
    std::fill_n(square, part.columns, 0.0F);
    float* spare = thread_scratch(kColumns);
    for (int64_t row = 0; row < part.rows; ++row) {
      const float* numbers = read_row(part, row, spare);
      const Vector factor = all(vector[row]);
      for_each_vector(part.columns, [&](auto at) HWY_ATTR {
        const Vector some = at.read(numbers);
        at.write(product, hn::MulAdd(some, factor, at.read(product)));
        at.write(square, hn::MulAdd(some, some, at.read(square)));
      });
    }
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
