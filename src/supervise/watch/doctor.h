// Checks an installation, its devices, its kernels and its collectives.
#pragma once

#include "base/json.h"
#include "run/device_request.h"

namespace keel {

struct DoctorOptions {
  DeviceRequest device;              // with 0 threads for a rank's share
  std::optional<int64_t> ranks;      // on each host; unset, one for each accelerator, or two on the CPU
  std::optional<std::string> hosts;  // for read_hosts; unset, the allocation's, or this machine
};

// "ok"; "checks", each with "name", "ok" and "detail"; and "devices" and "links", the slowest first.
Json run_doctor(const DoctorOptions& options);

}  // namespace keel
