// Stands in for NVIDIA's management library, with one GPU that cannot count uncorrected errors.
#include <cstdint>
#include <string_view>

namespace {
constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
int the_device;
}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the library's own names
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
  *device = &the_device;
  return std::string_view(address) == "0000:3b:00.0" ? 0 : kNotFound;
}

int nvmlDeviceGetTemperature(const void* device, int sensor, unsigned* celsius) {
  *celsius = 61;
  return device == &the_device && sensor == 0 ? 0 : kNotFound;
}

int nvmlDeviceGetPowerUsage(const void* /*device*/, unsigned* milliwatts) {
  *milliwatts = 312'500;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(const void* /*device*/, int kind, int /*counter*/, uint64_t* count) {
  *count = uint64_t{1} << 33;
  return kind == 0 ? 0 : kNotSupported;
}
}
// NOLINTEND(readability-identifier-naming)
