// All that needs the CUDA toolkit to compile. A build without it takes absent.cpp.
#pragma once

#include <memory>
#include <string>

#include "engine/comm/group.h"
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

// One rank makes it, and all connect with it.
std::vector<uint8_t> new_nccl_id();
std::unique_ptr<Connector> nccl_connector(const std::vector<uint8_t>& id, int64_t rank, int64_t ranks);

}  // namespace keel
