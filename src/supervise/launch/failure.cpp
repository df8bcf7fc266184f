#include "supervise/launch/failure.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/json.h"
#include "base/strings.h"

namespace keel {
namespace {

constexpr const char* kGpu = "Faulty GPU";
constexpr const char* kGpuMemory = "GPU HBM3 Memory";
constexpr const char* kGpuSram = "GPU SRAM Memory";
constexpr const char* kGpuProcessor = "GPU System Processor";
constexpr const char* kSoftware = "Software Bug";
constexpr const char* kNetwork = "Network Switch/Cable";
constexpr const char* kWatchdog = "NCCL Watchdog Timeouts";
constexpr const char* kMaintenance = "Host Maintenance";
constexpr const char* kCorruption = "Silent Data Corruption";

// Words that give a failure away. The first that are found decide.
struct Signature {
  const char* words;
  const char* component;
  Remedy remedy = Remedy::kRetry;
  const char* cause = nullptr;
};

constexpr auto kKernelSignatures = std::to_array<Signature>({
    {"fallen off the bus", kGpu, Remedy::kExclude},
    {"Uncorrected hardware memory error", "System Memory", Remedy::kExclude},
    {"hardware memory corruption", "System Memory", Remedy::kExclude},
    {"Machine Check Exception", "CPU", Remedy::kExclude},
    {"critical medium error", "SSD", Remedy::kExclude},
    {"Fatal error 1 detected", "NIC", Remedy::kExclude},
    {"in libnccl.so", kSoftware},
    {"nvidia-peermem", "Dependency"},
});

constexpr auto kMessageSignatures = std::to_array<Signature>({
    {"No space left on device", "", Remedy::kStop, "disk_full"},
    {"Disk quota exceeded", "", Remedy::kStop, "disk_full"},
    {"File too large", "", Remedy::kStop, "disk_full"},
    {"out of memory", "", Remedy::kStop, "out_of_memory"},
    {"_ALLOC_FAILED", "", Remedy::kStop, "out_of_memory"},
    {"_ALLOCATION_FAILED", "", Remedy::kStop, "out_of_memory"},
    {"OUT_OF_DEVICE_MEMORY", "", Remedy::kStop, "out_of_memory"},
    {"uncorrectable ECC error", kGpuMemory, Remedy::kExclude},
    {"uncorrectable NVLink error", kGpu, Remedy::kExclude},
    {"no kernel image is available", "Dependency", Remedy::kStop},
    {"driver version is insufficient", "Dependency", Remedy::kExclude},
    {"Watchdog caught collective operation timeout", kWatchdog},
    {"detected by watchdog", kWatchdog},
    {"NET/", kNetwork},
    {"remote process exited or there was a network error", kNetwork},
    {"ncclInvalid", kSoftware, Remedy::kStop},
    {"NCCL error", "Dependency"},
    {"oneCCL", "Dependency"},
    {"gloo/transport", kNetwork},
    {"MPI failed", kNetwork},
    {"unable to reach each other", kNetwork},
    {"illegal memory access", kSoftware},
    {"device-side assert", kSoftware},
    {"CUDA error", kGpu},
    {"Input/output error", "SSD"},
    {"Stale file handle", "Dependency"},
    {"signal 4 (", "Dependency"},
    {"signal 6 (", kSoftware},
    {"signal 11 (", kSoftware},
});

const Signature* find_signature(std::span<const Signature> signatures, std::string_view text) {
  const auto found = std::ranges::find_if(
      signatures, [&](const Signature& signature) { return contains(text, signature.words); });
  return found == signatures.end() ? nullptr : &*found;
}

// By NVIDIA's catalogue: a host is left where the immediate action is to reset the GPU, reboot or repair.
// Null for one that only follows another, or may be ignored.
std::optional<Signature> xid_signature(int xid, std::string_view line) {
  const auto among = [&](std::initializer_list<int> numbers) { return std::ranges::count(numbers, xid) > 0; };
  if (among({48, 64, 95, 140, 171, 172}))
    return Signature{"", xid == 172 || contains(line, "SRAM") ? kGpuSram : kGpuMemory, Remedy::kExclude};
  if (among({62, 119, 120, 169})) return Signature{"", kGpuProcessor, Remedy::kExclude};
  if (xid == 54) return Signature{"", "Power Supply", Remedy::kExclude};
  if (among({46, 74, 79, 109, 110, 136, 143, 155, 156, 158, 167}))
    return Signature{"", kGpu, Remedy::kExclude};
  // The newer NVLink reports say themselves how grave they are.
  if (xid >= 144 && xid <= 150)
    return contains(line, "Nonfatal") ? std::nullopt : std::optional(Signature{"", kGpu, Remedy::kExclude});
  if (xid == 94) return Signature{"", contains(line, "SRAM") ? kGpuSram : kGpuMemory};
  if (among({13, 31})) return Signature{"", kSoftware};
  if (among({37, 38, 43, 44, 45, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 154, 157, 160, 161}))
    return {};
  return Signature{"", kGpu};
}

void adopt(Failure& failure, const Signature& signature) {
  failure.component = signature.component;
  failure.remedy = signature.remedy;
  if (signature.cause != nullptr) failure.cause = signature.cause;
}

// The gravest signature in them, of equally grave ones the first.
std::optional<Signature> read_kernel_lines(Failure& failure, const std::vector<std::string>& lines) {
  constexpr std::string_view kXid = "NVRM: Xid (PCI:";
  std::optional<Signature> gravest;
  for (const std::string& line : lines) {
    std::optional<Signature> signature;
    std::string device;
    const size_t start = line.find(kXid);
    if (const size_t end = line.find("): ", start); end != std::string::npos) {
      const auto xid = static_cast<int>(std::strtol(&line[end + 3], nullptr, 10));
      if (std::ranges::count(failure.xids, xid) == 0) failure.xids.push_back(xid);
      device = line.substr(start + kXid.size(), end - start - kXid.size());
      signature = xid_signature(xid, line);
    } else if (const Signature* found = find_signature(kKernelSignatures, line)) {
      signature = *found;
    }
    if (!signature || (gravest && signature->remedy <= gravest->remedy)) continue;
    gravest = signature;
    if (!device.empty()) failure.device = device;
  }
  return gravest;
}

}  // namespace

bool has_failure_signature(std::string_view kernel_line) {
  return contains(kernel_line, "NVRM: Xid") || find_signature(kKernelSignatures, kernel_line) != nullptr;
}

bool classify(Failure& failure, const std::string& output, const std::vector<std::string>& kernel_lines) {
  const std::optional<Signature> logged = read_kernel_lines(failure, kernel_lines);
  const bool is_broken = logged && logged->remedy == Remedy::kExclude;
  const Signature* told = find_signature(kMessageSignatures, failure.message);
  // Other ranks' output, and older lines, may name a component, but do not end the run.
  const Signature* printed = find_signature(kMessageSignatures, output);
  // The peers of a dead rank complain of their connections.
  if (printed != nullptr && printed->component == std::string_view(kNetwork) && failure.cause == "crash")
    printed = nullptr;
  if (logged && (is_broken || told == nullptr || told->remedy == Remedy::kRetry)) {
    adopt(failure, *logged);
  } else if (told != nullptr) {
    adopt(failure, *told);
  } else if (printed != nullptr && printed->remedy == Remedy::kRetry) {
    adopt(failure, *printed);
  } else if (failure.cause == "hang") {
    failure.component = kWatchdog;
  } else if (failure.cause == "lost") {
    failure.component = kMaintenance;
  } else if (failure.cause == "corruption") {
    failure.component = kCorruption;
  }
  return is_broken;
}

std::string category_of(const Failure& failure) {
  static const std::map<std::string, const char*> categories = {{kGpu, "GPU"},
                                                                {kGpuMemory, "GPU"},
                                                                {kGpuSram, "GPU"},
                                                                {kGpuProcessor, "GPU"},
                                                                {kCorruption, "GPU"},
                                                                {"GPU Thermal Interface + Sensor", "GPU"},
                                                                {kSoftware, "Dependency"},
                                                                {"Dependency", "Dependency"},
                                                                {kNetwork, "Network"},
                                                                {kMaintenance, "Unplanned Maintenance"},
                                                                {"NIC", "Host"},
                                                                {"SSD", "Host"},
                                                                {"Power Supply", "Host"},
                                                                {"CPU", "Host"},
                                                                {"System Memory", "Host"}};
  const auto found = categories.find(failure.component);
  return found == categories.end() ? "Unknown" : found->second;
}

Json to_json(const Failure& failure) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"cause", failure.cause},
          {"rank", failure.rank ? Json(*failure.rank) : Json()},
          {"host", or_null(failure.host)},
          {"device", or_null(failure.device)},
          {"xid", failure.xids},
          {"component", or_null(failure.component)},
          {"category", category_of(failure)},
          {"suspects", failure.suspects},
          {"message", failure.message}};
}

}  // namespace keel
