#include "supervise/launch/failure.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <sstream>

#include "base/file.h"

namespace keel {
namespace {

Failure classified(const std::string& message, const std::vector<std::string>& kernel_lines = {}) {
  Failure failure{"error", 0, message};
  classify(failure, "", kernel_lines);
  return failure;
}

TEST(Classify, TheMessageDecidesBetweenRetryExcludeAndStop) {
  EXPECT_EQ(classified("rank 0 was killed").remedy, Remedy::kRetry);
  EXPECT_EQ(category_of(classified("rank 0 was killed")), "Unknown");
  for (const char* message : {"CUDA out of memory. Tried to allocate 2.00 GiB",
                              "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
                              "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
                              "UR backend returns:39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)"})
    EXPECT_EQ(classified(message).cause, "out_of_memory") << message;
  EXPECT_EQ(classified("cannot write a: Disk quota exceeded").remedy, Remedy::kStop);
  EXPECT_EQ(classified("CUDA error: uncorrectable ECC error encountered").remedy, Remedy::kExclude);
  EXPECT_EQ(category_of(classified("MPI failed: MPI_ERR_PROC_FAILED")), "Network");
  EXPECT_EQ(classified("NCCL error in: ProcessGroupNCCL.cpp:3690, invalid usage\nncclInvalidUsage: ").remedy,
            Remedy::kStop);
  // An old complaint about the application's memory accesses must not have a full disk retried.
  EXPECT_EQ(classified("No space left on device", {"NVRM: Xid (PCI:0000:cb:00): 31, pid=1"}).remedy,
            Remedy::kStop);
}

class RealLogs : public testing::Test {
 protected:
  void SetUp() override {
    if (!fs::is_directory(KEEL_SHARED_DATA)) GTEST_SKIP() << "../shared/data is not there";
  }

  static std::vector<std::string> lines_of(const std::string& name) {
    std::istringstream text(read_file(Path(KEEL_SHARED_DATA) / name));
    std::vector<std::string> lines;
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    return lines;
  }

  // Lines count from 1. They are sifted as a rank's parent does.
  static Failure after(const std::string& name, size_t first = 1, size_t last = SIZE_MAX) {
    std::vector<std::string> lines = lines_of(name);
    lines = {lines.begin() + static_cast<int64_t>(first) - 1,
             lines.begin() + static_cast<int64_t>(std::min(last, lines.size()))};
    std::erase_if(lines, std::not_fn(has_failure_signature));
    return classified("", lines);
  }
};

TEST_F(RealLogs, OfTheKernel) {
  const auto expect = [](const Failure& failure, const char* component, Remedy remedy, const char* device,
                         const std::vector<int>& xids) {
    EXPECT_EQ(std::tie(failure.component, failure.remedy, failure.device, failure.xids),
              std::tuple(component, remedy, device, xids));
  };
  const std::string xids = "gpu/xid-errors.log";
  expect(after(xids, 1, 2), "Software Bug", Remedy::kRetry, "0000:cb:00", {13});
  expect(after(xids, 1, 3), "Faulty GPU", Remedy::kExclude, "0000:cb:00", {13, 109});
  expect(after(xids, 4, 5), "Faulty GPU", Remedy::kExclude, "0000:09:00", {79});
  expect(after(xids, 6, 8), "Faulty GPU", Remedy::kExclude, "0019:01:00", {45, 149});
  expect(after(xids, 9, 9), "", Remedy::kRetry, "", {145});
  expect(after(xids, 10, 12), "Faulty GPU", Remedy::kExclude, "", {});
  expect(after(xids, 13, 13), "", Remedy::kRetry, "", {63});
  expect(after("gpu/gpud/dmesg-with-xid-119.log"), "GPU System Processor", Remedy::kExclude, "0000:9b:00",
         {119});
  expect(after("gpu/gpud/nccl-segfault.dmesg.log"), "Software Bug", Remedy::kRetry, "", {});
  expect(after("gpu/gpud/kmsg.2.peermem.log"), "Dependency", Remedy::kRetry, "", {});
  expect(after("gpu/gpud/kmsg.1.log"), "", Remedy::kRetry, "", {});
}

TEST_F(RealLogs, OfNccl) {
  std::vector<std::string> components;
  for (const std::string& line : lines_of("gpu/nccl-errors.log"))
    components.push_back(classified(line).component);
  std::vector<std::string> expected(6, "NCCL Watchdog Timeouts");
  expected.emplace_back("Network Switch/Cable");
  EXPECT_EQ(components, expected);
}

TEST_F(RealLogs, EveryXidGetsTheActionOfNvidiasCatalogue) {
  int checked = 0;
  for (const std::string& row : lines_of("gpu/xid_catalog.csv")) {
    const auto has = [&](const char* action) {
      return row.find(fmt::format(",{},", action)) != std::string::npos;
    };
    const bool needs_repair = has("RESET_GPU") || has("RESTART_BM") || has("CHECK_MECHANICALS");
    if (has("Unused") || !(needs_repair || has("RESTART_APP") || has("IGNORE"))) continue;
    const Failure failure =
        classified("", {fmt::format("NVRM: Xid (PCI:0000:01:00): {}, pid=1", row.substr(0, row.find(',')))});
    EXPECT_EQ(failure.remedy, needs_repair ? Remedy::kExclude : Remedy::kRetry) << row;
    ++checked;
  }
  EXPECT_GT(checked, 80);
}

TEST_F(RealLogs, CategoriesAreMetas) {
  for (const std::string& row : lines_of("faults/llama3_table5.csv")) {
    const size_t comma = row.find(',');
    const std::string component = row.substr(0, comma);
    // No sign tells of these.
    if (component == "component" || component == "Server Chassis" || component == "IO Expansion Board")
      continue;
    EXPECT_EQ(category_of({.component = component}),
              row.substr(comma + 1, row.find(',', comma + 1) - comma - 1));
  }
}

}  // namespace
}  // namespace keel
