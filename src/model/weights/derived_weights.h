// Weights that are computed from others as they are read.
#pragma once

#include "model/weights/weight_source.h"

namespace keel {

// `weights`, those of a model of `spec`, for one that may have more tokens or an untied head. A new token's
// row is the mean of the others, so that it starts out neither likely nor impossible.
std::unique_ptr<WeightSource> reshaped_weights(SharedWeights weights, const ModelSpec& spec);

// The adapter of `spec` before training, which changes nothing of `base`.
std::unique_ptr<WeightSource> new_adapter_weights(const SharedWeights& base, const ModelSpec& spec,
                                                  uint64_t seed);
// Gives the trained parts of `spec` from `adapter`, and the frozen ones from `base`.
std::unique_ptr<WeightSource> adapted_weights(const SharedWeights& base, const SharedWeights& adapter,
                                              const ModelSpec& spec);
// From those, the plain model that computes the same.
std::unique_ptr<WeightSource> merged_weights(SharedWeights adapted, const ModelSpec& spec);

}  // namespace keel
