// AdamW, with the gradient clipped by its norm over the whole model.
#pragma once

#include <string>

#include "core/recipe/recipe.h"
#include "engine/model/parameters.h"

namespace keel {

class Optimizer {
 public:
  Optimizer(const OptimizerRecipe& recipe, const Parameters& parameters, const Kernels& kernels);

  // Updates the weights and zeroes the gradients. Returns their norm before clipping, as a scalar on the
  // device.
  Tensor update(int64_t step, double lr) const;
  // The flat buffer of one of kCheckpointStates.
  const Tensor& state(const std::string& name) const { return states_.at(name); }

 private:
  OptimizerRecipe recipe_;
  const Parameters& parameters_;
  const Kernels& kernels_;
  std::map<std::string, Tensor> states_;
};

}  // namespace keel
