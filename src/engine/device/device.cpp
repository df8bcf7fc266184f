#include "engine/device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/error.h"
#include "engine/device/cpu_allocator.h"
#include "engine/kernels/cpu/simd.h"

namespace keel {
namespace {

at::Device take_accelerator(at::DeviceType type, int64_t index) {
  const c10::impl::VirtualGuardImpl runtime(type);
  if (index >= runtime.deviceCount()) {
    refuse("a host has {} {} devices, and more ranks than that; add hosts, or lower a degree in [parallel]",
           int{runtime.deviceCount()}, c10::DeviceTypeName(type, true));
  }
  const at::Device place(type, static_cast<at::DeviceIndex>(index));
  runtime.setDevice(place);
  return place;
}

at::Device choose_place(const std::string& name, int64_t index) {
  if ((name == "auto" || name == "cuda") && at::hasCUDA()) return take_accelerator(at::kCUDA, index);
  if ((name == "auto" || name == "xpu") && at::hasXPU()) return take_accelerator(at::kXPU, index);
  if (name == "auto" || name == "cpu") return at::kCPU;
  refuse(
      "the device \"{}\" was asked for, but this machine has none or this build's LibTorch lacks it; use "
      "\"cpu\"",
      name);
}

template <class Number>
Tensor copy_to(at::Device place, std::span<const Number> numbers) {
  const Tensor host = at::empty({std::ssize(numbers)}, c10::CppTypeToScalarType<Number>::value);
  std::ranges::copy(numbers, host.data_ptr<Number>());
  return host.to(place);
}

}  // namespace

Device::Device(const DeviceRequest& request)
    : place_(choose_place(request.device, request.index)),
      compute_type_(request.precision == Precision::kBf16 ? at::kBFloat16 : at::kFloat) {
  if (request.kernels == "fused" && !is_cpu()) {
    refuse("fused kernels were asked for, but there are none for {}; use \"portable\"", place_.str());
  }
  kernels_ = is_cpu() && request.kernels != "portable" ? fused_cpu_kernels() : std::make_unique<Kernels>();

  install_cpu_allocator();
  at::set_num_threads(static_cast<int>(request.threads));
  // Numbers below 1e-38 mean nothing here, and some processors take a hundred times as long over them.
  at::parallel_for(0, request.threads, 1,
                   [](int64_t /*first*/, int64_t /*end*/) { at::Context::setFlushDenormal(true); });
  // LLVM's OpenMP has made this to detect a second copy of itself, and would leave it behind when the worker
  // is killed.
  shm_unlink(fmt::format("/__KMP_REGISTERED_LIB_{}_{}", getpid(), getuid()).c_str());
  // What Keel uses on the CPU is deterministic anyway.
  if (request.deterministic && !is_cpu()) {
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
    at::globalContext().setDeterministicAlgorithms(true, false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  }
}

std::string Device::describe() const {
  std::string precision = compute_type_ == at::kFloat ? "fp32" : "bf16";
  if (!is_cpu()) return fmt::format("{}, {}, {} kernels", place_.str(), precision, kernels_->name());
  if (compute_type_ != at::kFloat && !simd::has_bf16_products())
    precision += " (emulated, so no faster than fp32)";
  const int threads = at::get_num_threads();
  return fmt::format("cpu, {} thread{}, {}, {} kernels", threads, threads == 1 ? "" : "s", precision,
                     kernels_->name());
}

Tensor Device::upload(std::span<const int64_t> numbers) const { return copy_to(place_, numbers); }

Tensor Device::upload(std::span<const float> numbers) const { return copy_to(place_, numbers); }

}  // namespace keel
