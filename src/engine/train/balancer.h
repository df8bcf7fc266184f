// Keeps a mixture of experts' load even, and tells how even a step was.
#pragma once

#include "engine/model/model.h"
#include "engine/train/optimizer.h"

namespace keel {

class Balancer {
 public:
  // `strength` is the recipe's experts.balance. The model has experts, and must outlive this.
  Balancer(Model& model, const ExpertsSpec& experts, double strength, int64_t micro_batch_tokens);

  // An empty one, for the step's micro-batches.
  RoutingTally* start_step();
  // Sums it over all ranks. Gives, in fp64, the weighted sum of the balancing losses over all labels, and the
  // fullest expert's tokens over the mean, in the block where that is highest.
  Tensor finish_step();
  // After the optimizer's update: lowers the bias of each expert that was fuller than the mean, and raises
  // the others'.
  void update_biases(const Optimizer& optimizer) const;
  // If the step has taken more memory than was planned for its experts, fails with an error that says so.
  void blame_imbalance() const;

 private:
  Model& model_;
  double strength_;
  Tensor sums_;  // the tally's loss and counts
  RoutingTally tally_;
};

}  // namespace keel
