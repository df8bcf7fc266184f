// All that needs the CUDA toolkit to compile. A build without it takes absent.cpp.
#pragma once

#include <memory>
#include <string>

#include "engine/kernels/kernels.h"
#include "run/device_request.h"

namespace keel {

bool is_built_with_cuda();

// The rest is for the current device, in a build with CUDA.
std::unique_ptr<Kernels> fused_cuda_kernels();
bool cuda_has_bf16();
// Fills in the name, the address and the identity.
void identify_cuda_device(DeviceFacts& facts);
// While it is on, an ATen operation that waits for the device is an error.
void forbid_cuda_waits(bool is_forbidden);

}  // namespace keel
