// A product with a weight, and its two gradients. Every weight product goes through here.
#pragma once

#include "engine/model/layer.h"

namespace keel {

class Linear {
 public:
  // The weight is NAME.weight, and there is a bias if the model has NAME.bias.
  Linear(const LayerContext& context, const std::string& name);

  Tensor forward(const Tensor& x) const;
  Tensor backward_input(const Tensor& gradient) const;
  void backward_weight(const Tensor& gradient, const Tensor& x) const;

 private:
  const Kernels& kernels_;
  const Weight& weight_;
  const Weight& bias_;
};

// The gradient of a branch that ended in Kernels::add_branch. It may be `gradient` itself.
Tensor branch_gradient(const Kernels& kernels, const Tensor& gradient, double scale, const Dropout& dropout);

}  // namespace keel
