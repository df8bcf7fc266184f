#include "run/device_request.h"

#include "base/json.h"

namespace keel {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceRequest, device, kernels, precision, threads, deterministic, index,
                                   collectives)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceFacts, description, name, address, is_cpu, precision, uses_nccl,
                                   devices, memory_bytes)

Json to_json(const DeviceRequest& request) { return request; }

DeviceRequest device_request_from_json(const Json& value) { return value.get<DeviceRequest>(); }

Json to_json(const DeviceFacts& facts) { return facts; }

DeviceFacts device_facts_from_json(const Json& value) { return value.get<DeviceFacts>(); }

}  // namespace keel
