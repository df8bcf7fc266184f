#include "engine/model/linear.h"

namespace keel {

Linear::Linear(const LayerContext& context, const std::string& name)
    : kernels_(context.kernels),
      weight_(context.parameters.weight(name + ".weight")),
      bias_(context.parameters.weight(name + ".bias")) {}

Tensor Linear::forward(const Tensor& x) const {
  Tensor y = x.new_empty({x.size(0), weight_.value.size(0)});
  if (bias_.value.defined()) y.copy_(bias_.value);
  kernels_.multiply(y, x, weight_.value.t(), bias_.value.defined());
  return y;
}

Tensor Linear::backward_input(const Tensor& gradient) const {
  Tensor x_gradient = gradient.new_empty({gradient.size(0), weight_.value.size(1)});
  kernels_.multiply(x_gradient, gradient, weight_.value, false);
  return x_gradient;
}

void Linear::backward_weight(const Tensor& gradient, const Tensor& x) const {
  kernels_.multiply(weight_.gradient, gradient.t(), x, true);
  if (bias_.value.defined()) bias_.gradient.add_(gradient.sum(0, false, at::kFloat));
}

Tensor branch_gradient(const Kernels& kernels, const Tensor& gradient, double scale, const Dropout& dropout) {
  if (scale == 1 && dropout.rate == 0) return gradient;
  Tensor scaled = gradient.clone();
  kernels.add_branch(scaled, {}, scale, dropout);
  return scaled;
}

}  // namespace keel
