// Checks matrix multiplications by checksum. For C = A B and a vector r of random signs, each row of C r must
// equal that of A (B r) up to rounding. That takes one pass over each matrix.
#pragma once

#include "engine/kernels/kernels.h"
#include "run/results.h"

namespace keel {

class ProductChecker {
 public:
  // Of a call that makes one or more products: it calls its second argument for each, given their result.
  using Products = std::function<void(const Tensor&, const GroupedMatmul::Matmul&)>;

  ProductChecker(const Kernels& kernels, at::Device place) : kernels_(kernels), place_(place) {}

  // Until finish(), it checks about `share` of the calls, which `key` chooses. If it `corrects`, it waits for
  // each check and computes a wrong result again. Otherwise it only counts, and never waits for the device.
  void start(uint64_t key, double share, bool corrects);
  // The calls that missed their checks and were left so, as fp64 [1] on the device.
  Tensor finish();
  // Since start().
  int64_t calls() const { return calls_; }
  const ProductFaults& faults() const { return faults_; }

  // Counts a call, and tells whether it is to go through run().
  bool takes_next();
  // `compute` gives the result, which is `added_to` if that is defined.
  Tensor run(const Tensor& added_to, const std::function<Tensor()>& compute, const Products& products);

 private:
  Tensor signs(int64_t count);
  // A bool scalar. `before` is the probe of what the product was added to, if anything.
  Tensor misses(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& before);

  const Kernels& kernels_;
  at::Device place_;
  uint64_t key_ = 0;
  double share_ = 0;
  bool corrects_ = false;
  int64_t calls_ = 0;
  Tensor signs_, missed_;
  ProductFaults faults_;
};

}  // namespace keel
