// What a worker is to compute on, and how.
#pragma once

#include <cstdint>
#include <string>

#include "core/base/json_fwd.h"
#include "core/recipe/recipe.h"

namespace keel {

struct DeviceRequest {
  std::string device = "auto";
  std::string kernels = "auto";
  Precision precision = Precision::kFp32;
  int64_t threads = 1;
  bool deterministic = false;
 int64_t index = 0;  // among the host's accelerators
};

Json to_json(const DeviceRequest& request);
DeviceRequest device_request_from_json(const Json& value);

}  // namespace keel
