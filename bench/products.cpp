// bench_products FOLDER TOKENS THREADS times a training step's matrix products alone, with LibTorch's and
// with the fused kernels' code in turn, and prints each one's GFLOP/s as JSON.
#include <ATen/ops/randn.h>

#include "base/console.h"
#include "base/json.h"
#include "engine/device/device.h"
#include "layout/memory_ledger.h"
#include "model/parameter_table.h"

namespace keel {
namespace {

// The best of a few tries at a weight's forward and two backward products.
double best_seconds(const Kernels& kernels, const Parameter& parameter, int64_t tokens) {
  const Tensor weight = at::randn({parameter.rows(), parameter.columns()});
  const Tensor weight_gradient = weight.clone();
  const Tensor x = at::randn({tokens, parameter.columns()});
  const Tensor x_gradient = x.clone();
  const Tensor y = x.new_zeros({tokens, parameter.rows()});
  double best = INFINITY;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Stopwatch watch;
    kernels.matmul(y, x, weight.t(), false);
    kernels.matmul(x_gradient, y, weight, false);
    kernels.matmul(weight_gradient, y.t(), x, true);
    best = std::min(best, watch.seconds());
  }
  return best;
}

void measure(const ModelSpec& spec, int64_t tokens, int64_t threads) {
  const Device device({.device = "cpu", .threads = threads});
  double flops = 0;
  double library_seconds = 0;
  double fused_seconds = 0;
  for (const Parameter& parameter : parameter_table(spec)) {
    const bool is_head = parameter.name == "embedding.weight";
    if (!parameter.is_matrix || !(is_head || parameter.name.starts_with("blocks.0."))) continue;
    const int64_t rows = is_head ? std::min(tokens, head_chunk_tokens(spec, Mesh())) : tokens;
    const double times = is_head ? static_cast<double>(tokens) / static_cast<double>(rows)
                                 : static_cast<double>(spec.blocks.size());
    const double work = 6e-9 * static_cast<double>(rows * parameter.size());
    const double library = best_seconds(Kernels(), parameter, rows);
    const double fused = best_seconds(device.kernels(), parameter, rows);
    note("{:24} library {:.0f}, fused {:.0f} GFLOP/s", parameter.name, work / library, work / fused);
    flops += times * work;
    library_seconds += times * library;
    fused_seconds += times * fused;
  }
  print_json({{"library", flops / library_seconds}, {"fused", flops / fused_seconds}});
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  keel::measure(keel::load_model_spec(arguments.at(0)), std::stoi(arguments.at(1)),
                std::stoi(arguments.at(2)));
  return 0;
} catch (const std::exception& error) {
  keel::print_note(error.what());
  return 1;
}
