// The device that this process computes on, chosen at run time.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/run/device_request.h"
#include "engine/kernels/kernels.h"

namespace keel {

class Device {
 public:
  // Sets the process up for it. Refuses a device or kernels that this machine or build lacks.
  explicit Device(const DeviceRequest& request);

  const Kernels& kernels() const { return *kernels_; }
  bool is_cpu() const { return place_.is_cpu(); }
  // For activations and for the weights that layers see.
  at::TensorOptions compute() const { return at::TensorOptions(place_).dtype(compute_type_); }
  at::TensorOptions fp32() const { return at::TensorOptions(place_).dtype(at::kFloat); }
  // "cpu, 2 threads, fp32, fused AVX2 kernels".
  std::string describe() const;

  Tensor upload(std::span<const int64_t> numbers) const;
  Tensor upload(std::span<const float> numbers) const;

 private:
  at::Device place_;
  at::ScalarType compute_type_;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace keel
