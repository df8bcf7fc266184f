// AdamW on the share of each parameter that this rank updates.
#pragma once

#include "engine/train/optimizer_state.h"

namespace keel {

struct OptimizerRecipe;

class Optimizer {
 public:
  Optimizer(std::shared_ptr<const OptimizerRecipe> recipe, const Parameters& parameters,
            const Device& device);

  // This rank's term of the gradient's squared norm, in which every number of the model is counted once.
  Tensor sum_squares() const;
  // Updates with the gradients times `scale`, clipped by `norm`, which is theirs after that scaling. Then
  // zeroes them.
  void update(int64_t step, double lr, double scale, double norm) const;
  const OptimizerState& state() const { return state_; }

 private:
  std::shared_ptr<const OptimizerRecipe> recipe_;
  const Parameters& parameters_;
  const Kernels& kernels_;
  OptimizerState state_;
};

}  // namespace keel
