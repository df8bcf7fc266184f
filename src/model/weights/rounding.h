// Stochastic rounding to 16 bits. Rounding to the nearest would undo every update that is smaller than half
// the gap between two 16-bit numbers, which at a low learning rate is most of them.
#pragma once

#include "model/weights/weight_source.h"

namespace keel {

// Moves each number of a box to one of its two neighbours in `dtype`, so that it is right on average. The
// random bits depend only on the part's name and the number's place in it. A number that `dtype` holds stays
// as it is, and so does one that `from_float32` refuses.
void round_stochastically(DType dtype, const Part& part, const Box& box, float* numbers);

// `weights` as an export in `dtype` holds them.
std::unique_ptr<WeightSource> rounded_weights(SharedWeights weights, DType dtype);

}  // namespace keel
