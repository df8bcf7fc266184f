#include <ATen/Context.h>
#include <gmock/gmock.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>
#include "engine/check/device_checks.h"
#include "engine/check/fault_injection.h"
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
    void rope(const Tensor& x, const Tensor& rotation, int64_t head_dim, bool /*backward*/) const override {
      Kernels::rope(x, rotation, head_dim, false);
    }
  };
  EXPECT_THAT(failures(check_kernels(TurnsOneWay(), at::kBFloat16, false)),
              testing::ElementsAre(testing::StartsWith("rotation")));
}

TEST(Checks, NameAttentionThatIsNotRepeatable) {
  struct Drifts : Kernels {
    AttentionOutput scaled_dot_product_attention(const QueryKeyValue& in, const Segments& segments,
                                                 const AttentionShape& shape) const override {
      AttentionOutput output = Kernels::scaled_dot_product_attention(in, segments, shape);
      output.log_sum_exp.add_(1e-6 * ++calls);
      return output;
    }
    mutable int calls = 0;
  };
  std::vector<Check> checks;
  for (const KernelCase& one : kernel_cases(false, true))
    checks.push_back(check_kernel(one, Drifts(), at::kBFloat16));
  EXPECT_THAT(failures(checks), testing::ElementsAre(testing::EndsWith("deterministic)")));
}

TEST(Checks, TheKnownAnswerShowsAnyFlippedBit) {
  Device device({.device = "cpu"});
  for (int bit = 0; bit < 32; ++bit) {
    // Flipping the sign or a low bit of a zero changes nothing that matters, so three places are tried.
    bool is_seen = false;
    for (const uint64_t place : {5, 1234, 8000}) {
      inject_fault(device, {.place = place, .bit = bit});
      if (!check_known_answer(device, bit).ok) is_seen = true;
    }
    EXPECT_TRUE(is_seen) << bit;
  }
  EXPECT_TRUE(check_known_answer(device, 0).ok);
  inject_fault(device, {.bit = 30, .lasts = true});
  EXPECT_FALSE(check_training(device, 1).ok);
}

// Finds an operation's shapes by doing it on zeros.
void find_shapes_on_cpu(const c10::OperatorHandle& operation, c10::Stack* stack) {
  const std::vector<c10::Argument>& arguments = operation.schema().arguments();
  Tensor changed;
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = (*stack)[stack->size() - arguments.size() + i];
    if (!value.isTensor()) continue;
    const Tensor tensor = value.toTensor();
    TORCH_CHECK(tensor.is_meta() || tensor.dim() == 0, "a tensor was left on the host");
    if (arguments[i].alias_info() != nullptr) changed = tensor;
    value = at::zeros(tensor.sizes(), tensor.scalar_type());
  }
  operation.callBoxed(stack);
  const Tensor result = stack->back().toTensor().to(at::kMeta);
  stack->back() = changed.defined() ? changed.resize_(result.sizes()) : result;
}

// Without Python, the meta device lacks many operations. Those that depend on the numbers stay missing.
void complete_meta_device(torch::Library& library) {
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto operation = c10::Dispatcher::singleton().findSchema(name);
    if (!operation || !name.name.starts_with("aten::") ||
        !operation->hasKernelForDispatchKey(c10::DispatchKey::CPU))
      continue;
    if (operation->hasKernelForDispatchKey(c10::DispatchKey::Meta) ||
        operation->hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd) ||
        operation->hasTag(at::Tag::data_dependent_output) ||
        operation->hasTag(at::Tag::dynamic_output_shape)) {
      continue;
    }
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<find_shapes_on_cpu>());
  }
}

// Any tensor that a step read, or left on the host beside the device's, would throw here. The figures mean
// nothing.
TEST(Checks, AStepNeverReadsTheDevice) {
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::Meta, __FILE__, __LINE__);
  complete_meta_device(library);
  const Device device({.device = "meta", .precision = Precision::kBf16});
  EXPECT_NO_THROW(check_training(device, 1));
  EXPECT_ANY_THROW(device.upload(std::vector{1.0F}).item<float>());
}

}  // namespace
}  // namespace keel
