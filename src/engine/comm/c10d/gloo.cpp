// Gloo, which works on host memory over TCP.
#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "base/system.h"
#include "engine/comm/c10d/c10d_backend.h"

namespace keel {

std::unique_ptr<Backend> gloo_backend(const Membership& membership) {
  using Gloo = c10d::ProcessGroupGloo;
  // Left to itself, Gloo listens at whatever the host's name stands for, also when all ranks are on one host.
  static const auto devices = environment("GLOO_SOCKET_IFNAME")
                                  ? Gloo::Options::create_default()->devices
                                  : std::vector{Gloo::createDeviceForHostname(membership.request.address)};
  const auto options = Gloo::Options::create();
  options->devices = devices;
  options->threads = 1;  // so that calls are carried out in order
  return c10d_backend(make_process_group<Gloo>(membership, options), at::kCPU);
}

}  // namespace keel
