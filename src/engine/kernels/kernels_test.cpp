// The fused kernels against the portable ones, in every instruction set that this processor has. The portable
// ones are held to transformers by the tests that train.
#include "engine/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <random>

#include "engine/check/kernel_checks.h"
#include "engine/kernels/cpu/simd.h"
#include "engine/kernels/cpu/tasks.h"

#ifdef __SANITIZE_ADDRESS__
// LLVM's OpenMP loses a few blocks of its own when the number of threads keeps changing, as it does here.
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate\n"; }
#endif

namespace keel {
namespace {

using Results = std::vector<Tensor>;

std::vector<int64_t> instruction_sets() {
  std::vector<int64_t> sets = {HWY_AVX3, HWY_AVX2, HWY_SSE2, HWY_NEON_WITHOUT_AES};
  std::erase_if(sets, [](int64_t set) { return (hwy::SupportedTargets() & set) == 0; });
  // With vdpbf16ps.
  if ((hwy::SupportedTargets() & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) != 0)
    sets.push_back(HWY_AVX3 | HWY_AVX3_ZEN4);
  return sets;
}

// Keel's own product, also where a library's is preferred.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) {
  const auto plain = [](const Tensor& x) {
    return simd::Matrix{x.data_ptr(), x.size(0), x.size(1), x.stride(0), x.scalar_type() == at::kBFloat16};
  };
  const auto operand = [&](const Tensor& x) {
    return simd::Operand{plain(x.stride(1) == 1 ? x : x.t()), x.stride(1) != 1};
  };
  simd::best_table().multiply({plain(out), operand(a), operand(b.t()), accumulate});
}

// The parameters are an instruction set and the type of the activations.
class Fused : public testing::TestWithParam<std::tuple<int64_t, at::ScalarType>> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(std::get<0>(GetParam())); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static at::ScalarType type() { return std::get<1>(GetParam()); }
  // Columns of a wider matrix, as queries, keys and values are.
  static Tensor matrix(int64_t rows, int64_t columns) {
    return at::randn({rows, columns + 3}).to(type()).slice(1, 1, columns + 1);
  }
  int64_t up_to(int64_t most) { return 1 + static_cast<int64_t>(random_() % most); }

  static void expect_agreement(const std::function<Results(const Kernels&)>& compute) {
    const Results expected = compute(Kernels());
    at::set_num_threads(1);
    const Results found = compute(*fused_cpu_kernels());
    at::set_num_threads(3);
    const Results threaded = compute(*fused_cpu_kernels());
    at::set_num_threads(1);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(distance(found[i], expected[i]), type() == at::kFloat ? 1e-5 : 1e-2)
          << i << ": " << found[i].sizes();
      EXPECT_TRUE(found[i].equal(threaded[i])) << i;
    }
  }

 private:
  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(Cpu, Fused,
                         testing::Combine(testing::ValuesIn(instruction_sets()),
                                          testing::Values(at::kFloat, at::kBFloat16)));

TEST_P(Fused, Products) {
  for (int trial = 0; trial < 24; ++trial) {
    const int64_t rows = trial % 5 == 0 ? 1 : up_to(220);
    const int64_t columns = up_to(trial % 7 == 0 ? 1500 : 150);
    const int64_t depth = up_to(1400);
    const Tensor a = trial % 2 == 0 ? matrix(rows, depth) : matrix(depth, rows).t();
    const Tensor b = trial % 4 < 2 ? matrix(columns, depth).t() : matrix(depth, columns);
    const bool accumulate = trial % 3 == 0;
    const Tensor start = accumulate ? at::randn({rows, columns}) : at::empty({rows, columns}).fill_(NAN);
    const Tensor expected = a.to(at::kDouble).mm(b.to(at::kDouble)) + start.nan_to_num();
    const Tensor out = start.clone();
    fused_cpu_kernels()->matmul(out, a, b, accumulate);
    EXPECT_LT(distance(out, expected), type() == at::kFloat ? 1e-6 : 1e-2)
        << rows << " " << columns << " " << depth;
    at::set_num_threads(3);
    multiply(start, a, b, accumulate);
    at::set_num_threads(1);
    EXPECT_LT(distance(start, expected), 1e-6) << rows << " " << columns << " " << depth;
  }
}

TEST_P(Fused, ProductsRoundToBf16OnlyOnce) {
  // Small whole numbers have exact sums in fp32, in any order. The last two results are held in several
  // parts.
  for (const auto& [rows, columns, depth] :
       {std::tuple(103, 75, 1300), {103, 139, 255}, {200, 640, 96}, {2100, 9, 800}, {7, 3100, 800}}) {
    const auto whole = [](int64_t height, int64_t width, at::ScalarType type) {
      return at::randint(-30, 90, {height, width}, type);
    };
    for (int kind = 0; kind < 8; ++kind) {
      const Tensor a = kind % 2 == 0 ? whole(rows, depth, type()) : whole(depth, rows, type()).t();
      const Tensor b = kind % 4 < 2 ? whole(columns, depth, type()).t() : whole(depth, columns, type());
      const Tensor out = whole(rows, columns, at::kBFloat16).mul_(1024);
      const Tensor exact = a.to(at::kDouble).mm(b.to(at::kDouble)) + out * (kind / 4);
      multiply(out, a, b, kind >= 4);
      EXPECT_TRUE(out.equal(exact.to(at::kBFloat16))) << rows << " " << kind;
    }
  }
}

TEST(LibraryProducts, ALargeBf16OneReachesAllRowsOfAnFp32Result) {
  // Only the choice of the library follows from these bits, so any processor can run it.
  hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() | HWY_AVX3_SPR);
  const std::unique_ptr<Kernels> kernels = fused_cpu_kernels();
  hwy::SetSupportedTargetsForTest(0);
  // Sums of so few and so small whole numbers are exact in bf16.
  const Tensor a = at::randint(-7, 8, {2, 3101}, at::kBFloat16).t();
  const Tensor b = at::randint(-7, 8, {2, 2100}, at::kBFloat16);
  const Tensor exact = a.to(at::kFloat).mm(b.to(at::kFloat));
  const Tensor out = at::empty(exact.sizes()).fill_(NAN);
  kernels->matmul(out, a, b, false);
  kernels->matmul(out, a, b, true);
  EXPECT_TRUE(out.equal(exact * 2));
}

TEST_P(Fused, AttentionCutAmongThreadsHasTheSameBits) {
  for (const int64_t window : {0, 300}) {
    const AttentionShape shape{2, 1, 24, window, 0.3};
    const Segments segments{{0, 900, 910}, {0, 950, 960}};
    const QueryKeyValue in{matrix(910, 48), matrix(960, 24), matrix(960, 24)};
    const Tensor upstream = matrix(910, 48);
    expect_agreement([&](const Kernels& kernels) {
      const AttentionOutput output = kernels.scaled_dot_product_attention(in, segments, shape);
      const QueryKeyValue gradients{matrix(910, 48), matrix(960, 24), matrix(960, 24)};
      kernels.scaled_dot_product_attention_backward(upstream, in, output, segments, shape, gradients);
      return Results{output.out, output.log_sum_exp, gradients.query, gradients.key, gradients.value};
    });
  }
}

TEST(Sweeps, AnIdleThreadTakesOverFromAStalledOneAndKeepsEachBandInOrder) {
  constexpr int64_t kPasses = 3;
  constexpr int64_t kBands = 5;
  std::array<std::atomic<int64_t>, 2 * kBands> passes_done{};
  std::atomic<bool> was_helped = false;
  at::set_num_threads(2);
  run_sweeps(2, kPasses, kBands, [&](SweepStep step) {
    thread_local std::pair<int64_t, int64_t> last = {-1, -1};
    EXPECT_EQ(step.continues, std::exchange(last, {step.task, step.pass}) == std::pair(step.task, step.pass));
    if (step.task == 0 && step.pass == 0 && step.band == 0) {
      // Only the other thread can end this wait.
      for (int tries = 0; tries < 30'000 && passes_done[kBands - 1] == 0; ++tries) usleep(1000);
      was_helped = passes_done[kBands - 1] == 1;
    }
    EXPECT_EQ(passes_done[step.task * kBands + step.band]++, step.pass);
  });
  at::set_num_threads(1);
  EXPECT_TRUE(was_helped);
  for (const auto& done : passes_done) EXPECT_EQ(done, kPasses);
}

TEST_P(Fused, ProductsHaveTheSameBitsWhoeverTakesWhichRows) {
  // Deep enough for several passes in every instruction set.
  const Tensor a = at::randn({1001, 900}).to(type());
  const Tensor b = at::randn({900, 210}).to(type());
  const auto product = [&](int threads) {
    Tensor out = at::empty({1001, 210});
    at::set_num_threads(threads);
    multiply(out, a, b, false);
    return out;
  };
  const Tensor alone = product(1);
  EXPECT_LT(distance(alone, a.to(at::kDouble).mm(b.to(at::kDouble))), 1e-6);
  for (const int threads : {2, 3, 7, 1}) EXPECT_TRUE(product(threads).equal(alone)) << threads;
}

TEST_P(Fused, AgreeWithThePortableOnesWhateverTheThreads) {
  for (const KernelCase& one : kernel_cases(true)) {
    SCOPED_TRACE(one.kernel + ", " + one.shape);
    // A library's products may depend on the threads.
    if (one.kernel == "products") continue;
    if (one.kernel == "grouped products" && (type() != at::kFloat || simd::best_table().lanes < 8)) {
      EXPECT_TRUE(check_kernel(one, *fused_cpu_kernels(), type()).ok);
      continue;
    }
    expect_agreement([&](const Kernels& kernels) {
      CaseInputs inputs(type());
      return one.compute(kernels, inputs);
    });
  }
}

// A GPU takes this path, and ATen runs the same call on the CPU.
TEST(GroupedMatmul, TheLibrarysIsTheLoopOverTheGroups) {
  const std::vector<int64_t> offsets = {0, 0, 17, 18, 18, 50, 50};
  const Tensor ends = at::tensor(at::IntArrayRef(offsets).slice(1)).to(at::kInt);
  const Tensor x = at::randn({50, 24}, at::kBFloat16);
  const Tensor weights = at::randn({6, 24, 40}, at::kBFloat16);
  for (const Tensor& stack : {weights, weights.mT().contiguous().mT()}) {
    const GroupedMatmul call{{}, x, stack, offsets};
    ASSERT_TRUE(suits_library(call));
    EXPECT_LT(distance(library_grouped_matmul(call, ends), Kernels().grouped_matmul(call)), 1e-2);
  }
  EXPECT_FALSE(suits_library({{}, x.narrow(1, 0, 20).contiguous(), weights.narrow(1, 0, 20), offsets}));
  EXPECT_FALSE(suits_library({x, x, weights, offsets}));
}

TEST_P(Fused, DropoutIsUnbiasedAndUncorrelated) {
  const Tensor keys = at::randint(int64_t{1} << 32, {2000}, at::kLong);
  const auto dropped = [&](const Kernels& kernels, uint32_t site) {
    Tensor branch = at::ones({2000, 203}, type());
    kernels.dropout_add(branch, at::ones({2000, 203}, type()), 2, {0.25, keys, site});
    return branch;
  };
  expect_agreement([&](const Kernels& kernels) { return Results{dropped(kernels, 1)}; });
  const Tensor mask = (dropped(Kernels(), 1) == 1).to(at::kFloat);
  EXPECT_NEAR(mask.mean().item<double>(), 0.25, 0.005);
  EXPECT_NEAR(dropped(Kernels(), 1).to(at::kFloat).mean().item<double>(), 3, 0.03);
  for (const Tensor& other :
       {mask.roll(1, 0), mask.roll(1, 1), (dropped(Kernels(), 2) == 1).to(at::kFloat)}) {
    EXPECT_NEAR((mask * other).mean().item<double>(), 0.25 * 0.25, 0.003);
  }
}

TEST_P(Fused, AdamWIsPyTorchs) {
  constexpr int64_t kSize = 140'003;
  const Tensor start = at::randn({kSize}) * 0.01;
  // Gradients from far below eps to far above it.
  const Tensor gradients = at::randn({5, kSize}) * (at::randn({kSize}) * 4 - 14).exp();
  const Results expected = {start.clone(), at::zeros({kSize}), at::zeros({kSize})};
  for (int step = 1; step <= 5; ++step) {
    at::_fused_adamw_({expected[0]}, {gradients[step - 1] * 0.5}, {expected[1]}, {expected[2]}, {},
                      {at::ones({}) * step}, 1e-2, 0.9, 0.95, 0.1, 1e-8, false, false);
  }
  expect_agreement([&](const Kernels& kernels) {
    const AdamTensors state{start.clone(), at::zeros({kSize}), at::zeros({kSize}), at::zeros({kSize}),
                            at::zeros({kSize}, type())};
    for (int step = 1; step <= 5; ++step) {
      state.gradient.add_(gradients[step - 1]);
      kernels.adamw(state, at::ones({}) * 0.5,
                    {0.9, 0.95, 1e-8, 1 - 1e-2 * 0.1, 1e-2 / (1 - std::pow(0.9, step)),
                     std::sqrt(1 - std::pow(0.95, step))});
    }
    EXPECT_LT(distance(state.weight - start, expected[0] - start), 1e-6);
    EXPECT_LT(distance(state.moment2, expected[2]), 1e-6);
    EXPECT_TRUE(state.rounded.equal(state.weight.to(type())));
    return Results{state.weight, state.moment1, kernels.sum_squares(start)};
  });
}

}  // namespace
}  // namespace keel
