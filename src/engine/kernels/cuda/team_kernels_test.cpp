// The CUDA kernels' own code, run on the host against the portable kernels.
#include "engine/kernels/cuda/team_kernels.h"

#include <ATen/ops/from_blob.h>
#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "engine/check/kernel_checks.h"

namespace keel {
namespace {

// A thread block whose threads take turns, each running until the next sum or maximum.
class Block {
 public:
  struct Thread {
    Block& block;
    int number;

    int64_t index() const { return block.index_; }
    int64_t count() const { return block.count_; }
    int thread() const { return number; }
    int threads() const { return static_cast<int>(block.told_.size()); }
    float sum(float x) const {
      const std::vector<float>& all = block.meet(number, x);
      return std::accumulate(all.begin(), all.end(), 0.0F);
    }
    float max(float x) const { return std::ranges::max(block.meet(number, x)); }
  };

  Block(int64_t count, int threads)
      : count_(count), told_(threads), contexts_(threads), stacks_(threads * kStackBytes) {}

  void run(int64_t index, const std::function<void(const Thread&)>& body) {
    index_ = index;
    body_ = &body;
    running = this;
    finished_ = 0;
    for (size_t i = 0; i < contexts_.size(); ++i) {
      getcontext(&contexts_[i]);
      contexts_[i].uc_stack = {.ss_sp = &stacks_[i * kStackBytes], .ss_size = kStackBytes};
      contexts_[i].uc_link = &scheduler_;
      makecontext(&contexts_[i], enter, 0);
    }
    while (finished_ == 0) {
      for (turn_ = 0; turn_ < std::ssize(contexts_); ++turn_) swapcontext(&scheduler_, &contexts_[turn_]);
      heard_ = told_;
    }
    // On a GPU, a thread that left before the others' barrier would hang or corrupt them.
    ASSERT_EQ(finished_, contexts_.size());
  }

 private:
  static constexpr size_t kStackBytes = 32 << 10;
  static inline Block* running = nullptr;

  static void enter() {
    (*running->body_)({*running, running->turn_});
    ++running->finished_;
  }

  const std::vector<float>& meet(int thread, float x) {
    told_[thread] = x;
    swapcontext(&contexts_[thread], &scheduler_);
    return heard_;
  }

  int64_t index_ = 0;
  int64_t count_;
  std::vector<float> told_, heard_;
  std::vector<ucontext_t> contexts_;
  std::vector<char> stacks_;
  ucontext_t scheduler_{};
  const std::function<void(const Thread&)>* body_ = nullptr;
  int turn_ = 0;
  size_t finished_ = 0;
};

class OnHost : public TeamKernels {
 public:
  // Each kernel's index, and whether it was wide.
  mutable std::set<std::pair<size_t, bool>> launched;

  template <class T, int W, class Kernel>
  void start(const Kernel& kernel) const {
    // A few threads find the same faults of indexing as many, far sooner.
    Block block(launch_->teams, 1 + launch_->threads / cuda::kWarp);
    for (int64_t index = 0; index < launch_->teams; ++index) {
      block.run(index, [&](const Block::Thread& thread) { kernel.template run<T, W>(thread); });
    }
  }

 protected:
  void launch(const cuda::Launch& launch) const override {
    ASSERT_TRUE(launch.threads > 0 && launch.threads % cuda::kWarp == 0 &&
                launch.threads <= cuda::kMostThreads);
    launched.emplace(launch.kernel.index(), launch.is_wide);
    launch_ = &launch;
    cuda::dispatch(launch, *this);
  }

  // The definition of GEMM, with the conditions that BLAS puts on its arguments.
  void gemm(const cuda::Gemm& call) const override {
    const auto view = [](const void* data, int rows, int columns, int leading, bool is_bf16) {
      EXPECT_GE(leading, rows);
      return at::from_blob(const_cast<void*>(data), {rows, columns}, {1, leading},
                           is_bf16 ? at::kBFloat16 : at::kFloat);
    };
    const auto factor = [&](const cuda::Gemm::Factor& x, int height, int width) {
      const bool is_bf16 = call.has_bf16_factors;
      return (x.is_transposed ? view(x.data, width, height, x.leading, is_bf16).t()
                              : view(x.data, height, width, x.leading, is_bf16))
          .to(at::kFloat);
    };
    const Tensor c = view(call.c, call.m, call.n, call.c_leading, call.has_bf16_result);
    c.copy_(
        c.to(at::kFloat).addmm(factor(call.a, call.m, call.k), factor(call.b, call.k, call.n), call.beta));
  }

 private:
  mutable const cuda::Launch* launch_ = nullptr;
};

TEST(CudaKernelsOnTheHost, AgreeWithThePortableOnes) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const OnHost kernels;
    for (const KernelCase& one : kernel_cases(true)) {
      if (one.kernel == "attention") continue;
      const Check check = check_kernel(one, kernels, type);
      EXPECT_TRUE(check.ok) << check.name << " in " << type << ": " << check.detail;
    }
    EXPECT_EQ(kernels.launched.size(), 2 * std::variant_size_v<decltype(cuda::Launch::kernel)>);
  }
}

TEST(CudaKernelsOnTheHost, RoundAsATenDoes) {
  for (uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const uint32_t low : {0U, 0x7FFFU, 0x8000U, 0x8001U}) {
      const auto number = std::bit_cast<float>(high << 16 | low);
      ASSERT_EQ(cuda::narrow<cuda::Bf16>(number).bits, at::BFloat16(number).x) << number;
    }
  }
}

}  // namespace
}  // namespace keel
