#include <ATen/Context.h>
#include <gmock/gmock.h>

#include <torch/library.h>
#include "engine/check/device_checks.h"
#include "engine/check/kernel_checks.h"

namespace keel {
namespace {

std::vector<std::string> failures(const std::vector<Check>& checks) {
  std::vector<std::string> names;
  for (const Check& check : checks) {
    if (!check.ok) names.push_back(check.name + ": " + check.detail);
  }
  return names;
}

void expect_sound(const std::string& name) {
  for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
    const Device device({.device = name, .precision = precision});
    std::vector<Check> checks = check_kernels(device.kernels(), device.compute(), !device.is_cpu());
    checks.insert(checks.end(), {check_known_answer(device, 1), check_training(device, 1)});
    EXPECT_THAT(failures(checks), testing::IsEmpty());
  }
}

TEST(Checks, PassOnTheCpu) { expect_sound("cpu"); }

TEST(Checks, PassOnAGpu) {
  if (!at::hasCUDA()) GTEST_SKIP() << "there is no CUDA device";
  expect_sound("cuda");
}

TEST(Checks, NameAWrongKernel) {
  struct TurnsOneWay : Kernels {
    void rotate(const Tensor& x, const Tensor& rotation, bool /*backward*/) const override {
      Kernels::rotate(x, rotation, false);
    }
  };
  EXPECT_THAT(failures(check_kernels(TurnsOneWay(), at::kBFloat16, false)),
              testing::ElementsAre(testing::StartsWith("rotation")));
}

TEST(Checks, TheKnownAnswerShowsAnyFlippedBit) {
  const Device device({.device = "cpu"});
  for (int bit = 0; bit < 32; ++bit) {
    // Flipping the sign or a low bit of a zero changes nothing that matters, so three places are tried.
    bool is_seen = false;
    for (const uint64_t place : {5, 1234, 8000}) {
      device.kernels().plant({.place = place, .bit = bit});
      if (!check_known_answer(device, bit).ok) is_seen = true;
    }
    EXPECT_TRUE(is_seen) << bit;
  }
  EXPECT_TRUE(check_known_answer(device, 0).ok);
  device.kernels().plant({.bit = 30, .lasts = true});
  EXPECT_FALSE(check_training(device, 1).ok);
}

// Without Python, the meta device lacks this operation.
Tensor select_rows(const Tensor& x, int64_t dimension, const Tensor& rows) {
  TORCH_CHECK(x.is_meta() && rows.is_meta() && dimension == 0);
  return x.new_empty({rows.size(0), x.size(1)});
}

TORCH_LIBRARY_IMPL(aten, Meta, library) { library.impl("index_select", select_rows); }

// Any tensor that a step read, or left on the host beside the device's, would throw here. The figures mean
// nothing.
TEST(Checks, AStepNeverReadsTheDevice) {
  const Device device({.device = "meta", .precision = Precision::kBf16});
  EXPECT_NO_THROW(check_training(device, 1));
  EXPECT_ANY_THROW(device.upload(std::vector{1.0F}).item<float>());
}

}  // namespace
}  // namespace keel
