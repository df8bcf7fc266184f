// Holds a device's kernels to the portable ones on the CPU, for tests, keel doctor and the start of every run
// alike.
#pragma once

#include <functional>
#include <random>

#include "engine/kernels/kernels.h"
#include "run/results.h"

namespace keel {

// Seeded tensors, the same on any device.
class CaseInputs {
 public:
  explicit CaseInputs(const at::TensorOptions& options) : options_(options) {}

  // Columns of a wider matrix, as queries, keys and values are. Rows are aligned only if `columns` is a
  // multiple of 8.
  Tensor matrix(int64_t rows, int64_t columns, float size = 1, float middle = 0);
  Tensor fp32(at::IntArrayRef sizes);
  // From `lowest` up to but not including `end`.
  Tensor integers(int64_t count, int64_t lowest, int64_t end);

 private:
  Tensor draw(at::IntArrayRef sizes, float size, float middle);

  at::TensorOptions options_;
  std::mt19937 random_{1};
};

struct KernelCase {
  std::string kernel;
  std::string shape;
  std::function<std::vector<Tensor>(const Kernels&, CaseInputs&)> compute;
};

KernelCase attention_case(const AttentionShape& shape, const Segments& segments);
// Without `thorough`, one small case for each way that a kernel may take.
std::vector<KernelCase> kernel_cases(bool thorough, bool on_accelerator = false);

Check check_kernel(const KernelCase& one, const Kernels& kernels, const at::TensorOptions& options);
// A check for each kernel: its first case that fails, or else its last.
std::vector<Check> check_kernels(const Kernels& kernels, const at::TensorOptions& options, bool thorough);

// The norm of the difference over that of `expected`.
double distance(const Tensor& found, const Tensor& expected);

}  // namespace keel
