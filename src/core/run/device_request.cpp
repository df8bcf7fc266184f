#include "core/run/device_request.h"

#include "core/base/json.h"

namespace keel {

Json to_json(const DeviceRequest& request) {
  return {{"device", request.device},
          {"kernels", request.kernels},
          {"precision", request.precision},
          {"threads", request.threads},
          {"deterministic", request.deterministic},
{"index", request.index}};
}

DeviceRequest device_request_from_json(const Json& value) {
  return {value.at("device"), value.at("kernels"), value.at("precision"), value.at("threads"),
          value.at("deterministic"), value.at("index")};
}

}  // namespace keel
