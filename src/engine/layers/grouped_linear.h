// A linear layer for each of the rank's experts, with any LoRA adapter. Each takes the rows between its
// offsets.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

class GroupedLinear {
 public:
  using Offsets = std::span<const int64_t>;

  // The weights are NAME.weight.
  GroupedLinear(const LayerContext& context, const std::string& name);

  // Each row gets its expert's bias times its own of `bias_weights`, or once if those are undefined.
  Tensor forward(const Tensor& x, Offsets offsets, const Tensor& bias_weights = {}) const;
  Tensor backward_input(const Tensor& gradient, Offsets offsets) const;
  void add_bias_weights_gradient(const Tensor& sums, const Tensor& gradient, Offsets offsets) const;
  void backward_weight(const Tensor& gradient, const Tensor& x, Offsets offsets,
                       const Tensor& bias_weights = {}) const;

 private:
  // With a matrix for each expert.
  static Tensor stack(const Tensor& numbers, int64_t rows);
  Tensor multiply(const Tensor& a, const Tensor& b, Offsets offsets, const Tensor& onto = {}) const {
    const StepTimer::Span span(timer_, Wait::kRoutedWork);
    return device_.grouped_matmul({onto, a, b, offsets});
  }
  // scale * x A^T and scale * gradient B.
  Tensor narrow_input(const Tensor& x, Offsets offsets) const;
  Tensor narrow_gradient(const Tensor& gradient, Offsets offsets) const;

  const Device& device_;
  StepTimer& timer_;
  const Weight &weight_, &bias_, &a_, &b_;
  int64_t outputs_;
  const LoraTarget* target_ = nullptr;
};

}  // namespace keel
