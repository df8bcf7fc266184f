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
  void restore(const Checkpoint& checkpoint);

  // All else that changes this rank's share of some weights goes through this.
  void change(const Tensor& weights, const std::function<void()>& edit) const;
  // Whether this rank's share of the weights and states is as the updates left it, as a bool scalar. Each
  // update adds its change to a sum of their bits, so a flip at any time since the start still shows.
  Tensor is_intact() const { return (held_bits() - expected_bits_).bitwise_and_(UINT32_MAX) == 0; }

 private:
  Tensor held_bits() const;

  std::shared_ptr<const OptimizerRecipe> recipe_;
  const Parameters& parameters_;
  const Kernels& kernels_;
  OptimizerState state_;
  Tensor expected_bits_ = held_bits();
};

}  // namespace keel
