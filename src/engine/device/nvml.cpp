#include "engine/device/nvml.h"

#include <dlfcn.h>

#include "base/console.h"

namespace keel {
namespace {

// The values of nvml.h's enumerations.
constexpr int kDieSensor = 0;
constexpr int kCorrected = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoaded = 0;

// False if the library lacks the function, or the device the feature.
template <class... Arguments>
bool call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

std::unique_ptr<NvmlMonitor> NvmlMonitor::open(const std::string& address, const char* library) {
  void* loaded = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  void* device = nullptr;
  if (loaded != nullptr && call(loaded, "nvmlInit_v2") &&
      call(loaded, "nvmlDeviceGetHandleByPciBusId_v2", (address + ".0").c_str(), &device)) {
    return std::unique_ptr<NvmlMonitor>(new NvmlMonitor(loaded, device));
  }
  warn(
      "{} is missing or does not know the GPU at {}, so its temperature, power and ECC counts are not "
      "recorded",
      library, address);
  return nullptr;
}

DeviceHealth NvmlMonitor::ask() const {
  DeviceHealth health;
  if (unsigned celsius = 0; call(library_, "nvmlDeviceGetTemperature", device_, kDieSensor, &celsius))
    health.celsius = celsius;
  if (unsigned milliwatts = 0; call(library_, "nvmlDeviceGetPowerUsage", device_, &milliwatts))
    health.watts = milliwatts / 1000.0;
  const auto errors = [&](int kind) {
    uint64_t count = 0;
    return call(library_, "nvmlDeviceGetTotalEccErrors", device_, kind, kSinceDriverLoaded, &count)
               ? static_cast<int64_t>(count)
               : -1;
  };
  health.corrected_ecc_errors = errors(kCorrected);
  health.uncorrected_ecc_errors = errors(kUncorrected);
  return health;
}

DeviceHealth NvmlMonitor::health() {
  constexpr double kFreshSeconds = 5;
  if (since_asked_.seconds() > kFreshSeconds) {
    health_ = ask();
    since_asked_ = {};
  }
  return health_;
}

}  // namespace keel
