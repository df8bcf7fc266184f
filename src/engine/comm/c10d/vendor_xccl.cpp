// Intel's oneCCL. It compiles only against LibTorch for XPU.
#define USE_C10D_XCCL
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupXCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupXCCL.hpp>
using Xccl = c10d::ProcessGroupXCCL;
#else
#include <torch/csrc/distributed/c10d/xccl2/ProcessGroupXCCL.hpp>
using Xccl = c10d::xccl2::ProcessGroupXCCL;
#endif

#include "engine/comm/c10d/c10d_backend.h"

namespace keel {

std::unique_ptr<Backend> vendor_backend(const Membership& membership, at::Device place) {
  // oneCCL would look for MPI and its launcher, and a site's settings may name them. Neither started this
  // rank.
  setenv("CCL_ATL_TRANSPORT", "ofi", 1);
  setenv("CCL_PROCESS_LAUNCHER", "none", 1);
  setenv("CCL_LOCAL_RANK", std::to_string(membership.request.local_rank).c_str(), 1);
  setenv("CCL_LOCAL_SIZE", std::to_string(membership.request.local_ranks).c_str(), 1);
  unsetenv("CCL_KVS_MODE");
  return c10d_backend(make_process_group<Xccl>(membership, Xccl::Options::create()), place);
}

}  // namespace keel
