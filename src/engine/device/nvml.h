// A GPU's temperature, power and ECC counts, from the library that comes with NVIDIA's driver.
#pragma once

#include <memory>
#include <string>

#include "base/units.h"
#include "run/results.h"

namespace keel {

class NvmlMonitor {
 public:
  // `address` is "0000:3b:00". Null, with a warning, if the library or the device is not there.
  static std::unique_ptr<NvmlMonitor> open(const std::string& address,
                                           const char* library = "libnvidia-ml.so.1");

  // Asks again only every few seconds, as that takes milliseconds.
  DeviceHealth health();

 private:
  NvmlMonitor(void* library, void* device) : library_(library), device_(device), health_(ask()) {}
  DeviceHealth ask() const;

  void* library_;
  void* device_;
  DeviceHealth health_;
  Stopwatch since_asked_;
};

}  // namespace keel
