#include "base/error.h"
#include "engine/cuda/cuda.h"

namespace keel {
namespace {

[[noreturn]] void refuse_cuda() {
  refuse("this Keel was built without CUDA's kernels; use `./run build cuda`");
}

}  // namespace

bool is_built_with_cuda() { return false; }

std::unique_ptr<Kernels> fused_cuda_kernels() { refuse_cuda(); }

bool cuda_has_bf16() { refuse_cuda(); }

void identify_cuda_device(DeviceFacts& /*facts*/) { refuse_cuda(); }

void forbid_cuda_waits(bool /*is_forbidden*/) { refuse_cuda(); }

}  // namespace keel
