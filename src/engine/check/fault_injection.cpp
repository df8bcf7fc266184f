#include "engine/check/fault_injection.h"

#include <random>

namespace keel {

void inject_fault(Device& device, MatmulFault fault) {
  device.wrap_matmul([fault](const Device::MatmulFunction& matmul, const Tensor& out, const Tensor& a,
                             const Tensor& b, bool accumulate) mutable {
    matmul(out, a, b, accumulate);
    const int64_t before = fault.matmuls_before--;
    if (before == 0 || (before < 0 && fault.lasts)) flip_bit(out, fault.place, fault.bit);
  });
}

void make_flaky(Device& device, uint64_t seed) {
  device.wrap_matmul([random = std::mt19937_64(seed)](const Device::MatmulFunction& matmul, const Tensor& out,
                                                      const Tensor& a, const Tensor& b,
                                                      bool accumulate) mutable {
    matmul(out, a, b, accumulate);
    if (random() % 100 != 0 || out.numel() == 0) return;
    const auto first = static_cast<int64_t>(random() % out.size(1) / 16 * 16);
    out[static_cast<int64_t>(random() % out.size(0))].slice(0, first, first + 16).neg_();
  });
}

void flip_bit(const Tensor& numbers, uint64_t place, int bit) {
  if (numbers.numel() == 0) return;
  Tensor one = numbers;
  for (const int64_t size : numbers.sizes()) {
    one = one[static_cast<int64_t>(place % size)];
    place /= size;
  }
  const int64_t width = one.element_size();
  const Tensor bytes = one.unsqueeze(0).view(at::kByte);
  bytes[std::max<int64_t>(bit / 8 - (4 - width), 0)].bitwise_xor_(1 << bit % 8);
}

}  // namespace keel
