// The one function that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "engine/kernels/cuda/launch.h"

namespace keel::cuda {

cudaError_t start(const Launch& launch, cudaStream_t stream);

}  // namespace keel::cuda
