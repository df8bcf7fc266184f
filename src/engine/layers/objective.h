// What training minimises. The head is given one, and does not know which.
#pragma once

#include <functional>

#include "engine/layers/micro_batch.h"

namespace keel {

// The summed cross-entropy of a range of the micro-batch's labels, as an fp64 scalar. With a weight, it also
// backpropagates that multiple of it, after which those labels cannot be scored again.
using CrossEntropy = std::function<Tensor(Range labels, std::optional<double> weight)>;

// Returns the micro-batch's term of the loss, as an fp64 scalar. With `training`, it must backpropagate every
// label exactly once. All ranks of a tensor group must make the same calls.
using Objective =
    std::function<Tensor(const MicroBatch& batch, const CrossEntropy& cross_entropy, bool training)>;

inline Tensor next_token_loss(const MicroBatch& batch, const CrossEntropy& cross_entropy, bool training) {
  return cross_entropy({0, batch.labels.size(0)}, training ? std::optional(batch.loss_weight) : std::nullopt);
}

}  // namespace keel
