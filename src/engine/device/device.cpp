#include "engine/device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>
#include "base/console.h"
#include "base/error.h"
#include "base/system.h"
#include "engine/comm/connector.h"
#include "engine/cuda/cuda.h"
#include "engine/device/cpu_allocator.h"
#include "engine/device/openmp.h"
#include "engine/kernels/cpu/simd.h"
#include "engine/kernels/library/tiled_attention.h"

namespace keel {
namespace {

at::Device take_accelerator(at::DeviceType type, int64_t index) {
  // Groups work at the same time, which NCCL promises to be safe only if it orders their launches.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // Many container images turn TF32 on for all programs.
  unsetenv("NVIDIA_TF32_OVERRIDE");
  unsetenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE");
  at::globalContext().setAllowTF32CuBLAS(false);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  const c10::impl::VirtualGuardImpl runtime(type);
  // A scheduler may show each rank only its own. The supervisor sees to it that no two ranks take the same.
  const at::Device place(type, static_cast<at::DeviceIndex>(index % runtime.deviceCount()));
  runtime.setDevice(place);
  return place;
}

at::Device choose_place(const std::string& name, int64_t index) {
  const bool takes_any = name == "auto" || name == "accelerator";
  if ((takes_any || name == "cuda") && at::hasCUDA()) return take_accelerator(at::kCUDA, index);
  if ((takes_any || name == "xpu") && at::hasXPU()) return take_accelerator(at::kXPU, index);
  if (name == "auto" || name == "cpu") return at::kCPU;
  if (name == "accelerator") {
    refuse(
        "the job asked for GPUs, but {} has none or this build's LibTorch lacks them; build Keel for them "
        "(`./run build cuda`) and check the node with `keel doctor`, or ask for no GPUs",
        host_name());
  }
  if (name == "meta") return at::kMeta;
  refuse(
      "the device \"{}\" was asked for, but this machine has none or this build's LibTorch lacks it; use "
      "\"cpu\"",
      name);
}

bool is_accelerator(at::Device place) { return !place.is_cpu() && !place.is_meta(); }

// ROCm's devices go by CUDA's name.
bool has_cuda_code(at::Device place) { return place.is_cuda() && is_built_with_cuda(); }

at::ScalarType choose_compute_type(Precision precision, at::Device place) {
  const bool has_bf16 = has_cuda_code(place) ? cuda_has_bf16() : is_accelerator(place);
  return resolved(precision, has_bf16) == Precision::kBf16 ? at::kBFloat16 : at::kFloat;
}

std::unique_ptr<Kernels> choose_kernels(const std::string& name, at::Device place, at::ScalarType type) {
  if (name != "portable" && place.is_cpu()) return fused_cpu_kernels();
  if (name != "portable" && has_cuda_code(place)) return fused_cuda_kernels();
  if (name != "portable" && is_accelerator(place) && type == at::kBFloat16)
    return library_kernels(place.is_xpu() ? xpu_flash_attention() : rocm_flash_attention());
  if (name == "fused") {
    refuse(
        R"(fused kernels were asked for, but this build has none for {} in this precision; use "portable")",
        place.str());
  }
  return std::make_unique<Kernels>();
}

int64_t free_memory_bytes(at::Device place) {
  try {
    return static_cast<int64_t>(at::accelerator::getMemoryInfo(place.index()).first);
  } catch (const c10::Error& error) {
    warn("{} does not tell its free memory, so the run is not checked against that: {}", place.str(),
         error.what_without_backtrace());
    return 0;
  }
}

// Where the device's UUID is not known, its number and the lists that it counts in stand for it.
std::string listed_identity(at::Device place) {
  std::string identity = place.str();
  for (const char* list : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                           "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"}) {
    if (const auto value = environment(list)) identity += fmt::format(" of {}={}", list, *value);
  }
  return identity;
}

}  // namespace

Tensor empty_on_host(at::IntArrayRef sizes, at::ScalarType type, at::Device place) {
  return at::empty(sizes, at::TensorOptions(type).pinned_memory(is_accelerator(place)));
}

// ATen keeps pinned memory from reuse until the copies from it are done.
template <class Number>
Tensor copy_to(at::Device place, std::span<const Number> numbers) {
  const Tensor host = empty_on_host({std::ssize(numbers)}, c10::CppTypeToScalarType<Number>::value, place);
  std::ranges::copy(numbers, host.data_ptr<Number>());
  return host.to(at::TensorOptions(place), /*non_blocking=*/true);
}

template Tensor copy_to(at::Device, std::span<const int64_t>);

Device::Device(const DeviceRequest& request)
    : place_(choose_place(request.device, request.index)),
      compute_type_(choose_compute_type(request.precision, place_)),
      is_deterministic_(request.deterministic),
      kernels_(choose_kernels(request.kernels, place_, compute_type_)) {
  install_cpu_allocator();
  at::set_num_threads(static_cast<int>(request.threads));
  // Numbers below 1e-38 mean nothing here, and some processors take a hundred times as long over them.
  at::parallel_for(0, request.threads, 1,
                   [](int64_t /*first*/, int64_t /*end*/) { at::Context::setFlushDenormal(true); });
  remove_openmp_registration();
  force_determinism(false);
  describe(request);
  if (!facts_.address.empty()) monitor_ = NvmlMonitor::open(facts_.address);
}

void Device::describe(const DeviceRequest& request) {
  facts_.is_cpu = is_cpu();
  facts_.collectives = choose_collectives(request.collectives, place_);
  if (has_cuda_code(place_)) identify_cuda_device(facts_);
  if (is_accelerator(place_)) {
    facts_.devices = static_cast<uint8_t>(at::accelerator::deviceCount());
    facts_.memory_bytes = free_memory_bytes(place_);
    if (facts_.identity.empty()) facts_.identity = listed_identity(place_);
  }

  const bool is_bf16 = compute_type_ != at::kFloat;
  facts_.precision = is_bf16 ? Precision::kBf16 : Precision::kFp32;
  const int threads = at::get_num_threads();
  std::string& text = facts_.description = c10::DeviceTypeName(place_.type(), true);
  if (is_cpu()) text += fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s");
  if (!facts_.name.empty()) text += ", " + facts_.name;
  text += is_bf16 ? ", bf16" : ", fp32";
  if (is_cpu() && is_bf16 && !simd::has_bf16_products()) text += " (emulated, so no faster than fp32)";
  text += fmt::format(", {} kernels", kernels_->name());
  if (!is_cpu() && !is_bf16 && kernels_->name() != "portable")
    text += " with portable attention, as flash attention needs bf16";
  if (facts_.collectives.library != "MPI") text += ", " + facts_.collectives.library;
  if (facts_.collectives.is_staged) text += ", collectives staged through the host";
}

void Device::matmul(const Tensor& out, const Tensor& a, const Tensor& b, bool accumulate) const {
  if (!checker_.takes_next()) return matmul_(out, a, b, accumulate);
  const auto compute = [&] {
    matmul_(out, a, b, accumulate);
    return out;
  };
  checker_.run(accumulate ? out : Tensor(), compute,
               [&](const Tensor& result, const MatmulFunction& visit) { visit(result, a, b, accumulate); });
}

Tensor Device::grouped_matmul(const GroupedMatmul& call) const {
  const auto compute = [&] {
    return is_wrapped_ ? call.for_each_group(matmul_) : kernels_->grouped_matmul(call);
  };
  if (!checker_.takes_next()) return compute();
  return checker_.run(call.out, compute, [&](const Tensor& result, const MatmulFunction& visit) {
    GroupedMatmul{result, call.a, call.b, call.offsets}.for_each_group(visit);
  });
}

void Device::force_determinism(bool forced) const {
  // What Keel uses on the CPU is deterministic anyway.
  if (!is_accelerator(place_)) return;
  at::globalContext().setDeterministicAlgorithms(is_deterministic_ || forced, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
}

int64_t Device::peak_tensor_bytes() const {
  return is_accelerator(place_) ? at::accelerator::getDeviceStats(place_.index()).allocated_bytes[0].peak
                                : peak_cpu_tensor_bytes();
}

int64_t Device::free_bytes() const {
  if (is_cpu()) return available_memory_bytes();
  if (facts_.memory_bytes == 0) return 0;
  const auto stats = at::accelerator::getDeviceStats(place_.index());
  return free_memory_bytes(place_) + stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
}

Tensor Device::read(const Tensor& tensor) const {
  if (is_cpu()) return tensor;
  Tensor host = empty_on_host(tensor.sizes(), tensor.scalar_type(), place_);
  if (place_.is_meta()) return host.fill_(1);
  host.copy_(tensor, /*non_blocking=*/true);
  c10::Event copied(place_.type());
  copied.record(c10::impl::VirtualGuardImpl(place_.type()).getStream(place_));
  copied.synchronize();
  return host;
}

Tensor Device::upload(std::span<const int64_t> numbers) const { return copy_to(place_, numbers); }

Tensor Device::upload(std::span<const float> numbers) const { return copy_to(place_, numbers); }

Tensor Device::upload(std::span<const double> numbers) const { return copy_to(place_, numbers); }

}  // namespace keel
