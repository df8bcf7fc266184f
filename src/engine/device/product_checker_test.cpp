#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "engine/check/fault_injection.h"

namespace keel {
namespace {

struct ProductCase {
  Tensor out, a, b;
  bool accumulates;
};

// As layers make them: forward, with a bias, backward, and into an fp32 gradient.
std::vector<ProductCase> product_cases(const Device& device, int64_t rows, int64_t depth, int64_t columns,
                                       double scale) {
  const auto random = [&](int64_t m, int64_t n) { return (at::randn({m, n}) * scale).to(device.compute()); };
  const Tensor out = random(rows, columns) * scale;
  return {{out.clone(), random(rows, depth), random(columns, depth).t(), false},
          {out.clone(), random(rows, depth).abs(), random(columns, depth).abs().t(), true},
          {out.clone(), random(rows, depth), random(depth, columns), false},
          {out.to(at::kFloat, false, true), random(depth, rows).t(), random(depth, columns), true}};
}

double missed_checks(const Device& device, const ProductCase& one, uint64_t key) {
  device.product_checker().start(key, 1, false);
  device.matmul(one.out, one.a, one.b, one.accumulates);
  return device.product_checker().finish().item<double>();
}

TEST(ProductChecker, PassesRightProductsOfAnyShapeAndScale) {
  at::manual_seed(1);
  for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
    const Device device({.device = "cpu", .precision = precision});
    for (const auto& [rows, depth, columns] :
         {std::array{1, 1, 1}, {300, 3, 2}, {5, 9000, 40}, {64, 64, 5000}}) {
      for (const double scale : {0.0, 1e-22, 1e-12, 1.0, 1e9, 1e30}) {
        for (const ProductCase& one : product_cases(device, rows, depth, columns, scale))
          EXPECT_EQ(missed_checks(device, one, rows), 0)
              << rows << " " << depth << " " << columns << " " << scale;
      }
    }
  }
}

// The bound is computed here in fp64 as the manual states it. Rounding may hide as much again.
TEST(ProductChecker, FindsEveryFlipBeyondTwiceTheStatedBound) {
  at::manual_seed(1);
  for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
    int beyond = 0;
    for (int trial = 0; trial < 4 * 32; ++trial) {
      Device device({.device = "cpu", .precision = precision});
      const ProductCase one = product_cases(device, 20, 100, 64, 1)[trial % 4];
      const Tensor earlier = one.out.to(at::kDouble) * (one.accumulates ? 1 : 0);
      const Tensor right = one.out.clone();
      device.matmul(right, one.a, one.b, one.accumulates);
      inject_fault(device, {.place = static_cast<uint64_t>(trial) * 20, .bit = trial / 4});
      const double missed = missed_checks(device, one, trial);

      const auto length = [](const Tensor& x) { return x.to(at::kDouble).norm().item<double>(); };
      const double rounding = (precision == Precision::kBf16 ? 0x1p-8 : 0) + 0x1p-24 * (10 + 8);
      const double bound = 6 * (rounding * (length(right[0]) + length(earlier[0])) +
                                0x1p-22 * length(one.a[0]) * length(one.b));
      if (length(one.out.to(at::kDouble) - right) <= 2 * bound) continue;
      ++beyond;
      EXPECT_EQ(missed, 1) << "bit " << trial / 4 << " of case " << trial % 4;
    }
    EXPECT_GT(beyond, 16);
  }
}

TEST(ProductChecker, ComputesAWrongProductAgainAndTellsAFaultFromWhatRepeats) {
  for (const bool lasts : {false, true}) {
    Device device({.device = "cpu"});
    const std::vector<int64_t> offsets = {0, 5, 5, 12};
    const GroupedMatmul call{at::randn({3, 8, 6}), at::randn({12, 8}).t(), at::randn({12, 6}), offsets};
    const Tensor right = device.grouped_matmul({call.out.clone(), call.a, call.b, offsets});
    inject_fault(device, {.matmuls_before = lasts ? 0 : 1, .bit = 30, .lasts = lasts});
    device.product_checker().start(0, 1, true);
    EXPECT_EQ(device.grouped_matmul(call).equal(right), !lasts);
    EXPECT_EQ(device.product_checker().faults().corrected, lasts ? 0 : 1);
    EXPECT_EQ(device.product_checker().faults().repeated, lasts ? 1 : 0);
  }
}

}  // namespace
}  // namespace keel
