// Part of simd.cpp: the causal convolution, a task for each strip of columns.

namespace keel::simd::HWY_NAMESPACE {

class ConvStrip {
 public:
  static constexpr int64_t kWidth = 512;

  ConvStrip(const ConvCall& call, int64_t strip)
      : call_(call),
        first_(strip * kWidth),
        width_(std::min(kWidth, call.x.columns - first_)),
        taps_(call.weight.columns),
        scratch_(thread_scratch((2 * taps_ + 3) * kWidth + taps_)) {
    for (int64_t column = 0; column < width_; ++column) {
      const float* row = read_row(call.weight, first_ + column, spare(3));
      for (int64_t shift = 0; shift < taps_; ++shift) tap(shift)[column] = row[taps_ - 1 - shift];
    }
  }

  void forward(const Matrix& y) const {
    for (int64_t token = 0; token < y.rows; ++token) {
      float* sums = zeroed_row(y, token);
      for (int64_t shift = 0; shift < taps_ && sees_back(token, shift); ++shift)
        add_product(sums, tap(shift), read_row(own(call_.x), token - shift, spare(1)));
      write_row(own(y), token, sums);
    }
  }

  void backward(const Matrix& gradient, const Matrix& x_gradient, float* weight_gradient) const {
    std::fill_n(tap(taps_), taps_ * kWidth, 0.0F);
    for (int64_t token = 0; token < gradient.rows; ++token) {
      float* sums = zeroed_row(x_gradient, token);
      const float* x = read_row(own(call_.x), token, spare(1));
      for (int64_t shift = 0; shift < taps_ && sees_back(token + shift, shift); ++shift) {
        const float* later = read_row(own(gradient), token + shift, spare(2));
        add_product(sums, tap(shift), later);
        add_product(tap(taps_ + shift), x, later);
      }
      write_row(own(x_gradient), token, sums);
    }
    for (int64_t i = 0; weight_gradient != nullptr && i < width_ * taps_; ++i)
      weight_gradient[first_ * taps_ + i] += tap(2 * taps_ - 1 - i % taps_)[i / taps_];
  }

 private:
  // The weights of each shift, and then their gradients.
  float* tap(int64_t shift) const { return scratch_ + shift * kWidth; }
  float* spare(int64_t index) const { return tap(2 * taps_ + index); }
  Matrix own(const Matrix& all) const { return all.part(0, all.rows, first_, width_); }
  bool sees_back(int64_t token, int64_t shift) const {
    return token < call_.x.rows && shift <= std::min(token, call_.positions[token]);
  }
  float* zeroed_row(const Matrix& all, int64_t token) const {
    return std::fill_n(row_to_fill(own(all), token, spare(0)), width_, 0.0F) - width_;
  }
  void add_product(float* sums, const float* a, const float* b) const {
    for_each_vector(
        width_, [=](auto at) HWY_ATTR { at.write(sums, hn::MulAdd(at.read(a), at.read(b), at.read(sums))); });
  }

  const ConvCall& call_;
  int64_t first_, width_, taps_;
  float* scratch_;
};

inline void causal_conv1d(const ConvCall& call, const Matrix& y) {
  run_tasks(ceil_div(y.columns, ConvStrip::kWidth),
            [&](int64_t strip) HWY_ATTR { ConvStrip(call, strip).forward(y); });
}

inline void causal_conv1d_backward(const ConvCall& call, const Matrix& gradient, const Matrix& x_gradient,
                                   float* weight_gradient) {
  run_tasks(ceil_div(gradient.columns, ConvStrip::kWidth), [&](int64_t strip) HWY_ATTR {
    ConvStrip(call, strip).backward(gradient, x_gradient, weight_gradient);
  });
}

}  // namespace keel::simd::HWY_NAMESPACE
