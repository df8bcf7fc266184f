// Knows a model by all of its numbers.
#pragma once

#include "run/model_source.h"

namespace keel {

// Of all that the weights are made from, however its files are named and split. A large folder is read again
// only once the system reports a change to it. A checkpoint counts by its manifest; see verify_weights.
std::string weights_checksum(const ModelSource& source);

}  // namespace keel
