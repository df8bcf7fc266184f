// NCCL, or in LibTorch for ROCm, RCCL under the same names.
#define USE_C10D_NCCL
#include <torch/headeronly/version.h>

// The header alone would not tell, as it may be that of another LibTorch among the other libraries.
#if TORCH_VERSION_MINOR < 16 && __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Nccl = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "engine/comm/c10d/c10d_backend.h"

namespace keel {

std::unique_ptr<Backend> vendor_backend(const Membership& membership, at::Device place) {
  // c10d would end a rank whose job was suspended for some minutes, and would report an error only after
  // waiting a minute for a dump.
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", 0);
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", 0);
  setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100", 0);
  // With priority, so that its few blocks are not queued behind a product's many.
  const auto options = Nccl::Options::create(/*is_high_priority_stream=*/true);
  options->config.blocking = 1;
  return c10d_backend(make_process_group<Nccl>(membership, options), place);
}

}  // namespace keel
