#include "supervise/record/peak_rate.h"

#include <array>

#include "hardware/cluster.h"

namespace keel {

double peak_flops(const DeviceFacts& device, Precision precision) {
  // By the start of the name that the driver gives. Cards for PCIe and NVL have lower peaks than the bundled
  // ones.
  constexpr auto kBundled =
      std::to_array<std::pair<const char*, const char*>>({{"NVIDIA A100", "a100"},
                                                          {"NVIDIA H100 80GB HBM3", "h100"},
                                                          {"NVIDIA H200", "h200"},
                                                          {"NVIDIA B200", "b200"}});
  for (const auto& [name, cluster] : kBundled) {
    if (!device.name.starts_with(name) || device.name.ends_with("NVL") ||
        device.name.find("MIG") != std::string::npos)
      continue;
    const ClusterDevice sheet = load_cluster(cluster).device;
    return 1e12 * (precision == Precision::kBf16 ? sheet.tflops : sheet.fp32_tflops);
  }
  return 0;
}

}  // namespace keel
