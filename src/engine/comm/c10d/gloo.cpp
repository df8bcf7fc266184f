// Gloo, which works on host memory over TCP.
#define USE_C10D_GLOO
#include <pthread.h>

#include <future>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "base/system.h"
#include "engine/comm/c10d/c10d_backend.h"

namespace keel {
namespace {

using Gloo = c10d::ProcessGroupGloo;

// A device's thread spins while another holds a connection's lock. If waking let it take the holder's core,
// it would spin for a whole time slice. So it inherits the batch policy, under which waking preempts nobody.
auto open_devices(const std::string& address) {
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  // Left to itself, Gloo listens at whatever the host's name stands for, also when all ranks are on one host.
  return environment("GLOO_SOCKET_IFNAME") ? Gloo::Options::create_default()->devices
                                           : std::vector{Gloo::createDeviceForHostname(address)};
}

}  // namespace

std::unique_ptr<Backend> gloo_backend(const Membership& membership) {
  static const auto devices = std::async(std::launch::async, open_devices, membership.request.address).get();
  const auto options = Gloo::Options::create();
  options->devices = devices;
  options->threads = 1;  // so that calls are carried out in order
  return c10d_backend(make_process_group<Gloo>(membership, options), at::kCPU);
}

}  // namespace keel
