#include "engine/device/nvml.h"

#include <gtest/gtest.h>

namespace keel {
namespace {

TEST(Nvml, ReadsWhatTheDeviceOffersAndDoesWithoutTheLibrary) {
  const auto monitor = NvmlMonitor::open("0000:3b:00", KEEL_MOCK_NVML);
  ASSERT_NE(monitor, nullptr);
  const DeviceHealth health = monitor->health();
  EXPECT_EQ(health.celsius, 61);
  EXPECT_EQ(health.watts, 312.5);
  EXPECT_EQ(health.corrected_ecc_errors, int64_t{1} << 33);
  EXPECT_EQ(health.uncorrected_ecc_errors, -1);
  EXPECT_EQ(NvmlMonitor::open("0000:3c:00", KEEL_MOCK_NVML), nullptr);
  EXPECT_EQ(NvmlMonitor::open("0000:3b:00", "libabsent.so"), nullptr);
}

}  // namespace
}  // namespace keel
