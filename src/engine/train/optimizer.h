// AdamW on the share of each parameter that this rank updates.
#pragma once

#include <string>

#include "engine/model/parameters.h"
#include "recipe/tables/optimizer.h"

namespace keel {

class Optimizer {
 public:
  Optimizer(const OptimizerRecipe& recipe, const Parameters& parameters, const Device& device);

  // This rank's term of the gradient's squared norm, in which every number of the model is counted once.
  Tensor sum_squares() const;
  // Updates with the gradients times `scale`, clipped by `norm`, which is theirs after that scaling. Then
  // zeroes them.
  void update(int64_t step, double lr, double scale, double norm) const;
  // One of kCheckpointStates, a piece a slot.
  const std::vector<Tensor>& state(const std::string& name) const { return states_.at(name); }

 private:
  OptimizerRecipe recipe_;
  const Parameters& parameters_;
  const Kernels& kernels_;
  std::map<std::string, std::vector<Tensor>> states_;
};

}  // namespace keel
