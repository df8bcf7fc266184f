#include "engine/check/timings.h"

#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include "run/heartbeat.h"

namespace keel {
namespace {

// The counts are fixed, as ranks that work together must agree on them. An accelerator gets enough in a row
// to hide the time of starting them.
double median_seconds(const Device& device, const std::function<void()>& operation) {
  const int in_a_row = device.is_cpu() ? 1 : 10;
  const Tensor token = at::zeros({1}, device.fp32());
  std::array<double, 6> seconds{};
  for (double& one : seconds) {
    const Stopwatch watch;
    for (int i = 0; i < in_a_row; ++i) operation();
    device.read(token);
    one = watch.seconds() / in_a_row;
    note_progress();
  }
  // The first try warms up.
  std::sort(seconds.begin() + 1, seconds.end());
  return seconds[3];
}

}  // namespace

double time_linear(const Device& device, const TimeLinear& request) {
  const auto [tokens, inputs, outputs] = request;
  const Tensor weight = at::randn({outputs, inputs}, device.compute());
  const Tensor weight_gradient = at::zeros({outputs, inputs}, device.fp32());
  const Tensor x = at::randn({tokens, inputs}, device.compute());
  const Tensor x_gradient = x.clone();
  const Tensor y = x.new_zeros({tokens, outputs});
  return median_seconds(device, [&] {
    device.kernels().matmul(y, x, weight.t(), false);
    device.kernels().matmul(x_gradient, y, weight, false);
    device.kernels().matmul(weight_gradient, y.t(), x, true);
  });
}

double time_copy(const Device& device, int64_t bytes) {
  const Tensor both = at::zeros({2, bytes / 4}, device.fp32());
  return median_seconds(device, [&] { both[0].copy_(both[1]); });
}

double time_collective(const Device& device, const Group& group, const TimeCollective& request) {
  using Kind = TimeCollective::Kind;
  if (request.partner < 0) return 0;
  const Tensor whole = at::zeros({round_up(ceil_div(request.bytes, 4), group.size())}, device.fp32());
  const Tensor other = request.kind == Kind::kExchange ? whole.clone() : Tensor();
  return median_seconds(device, [&] {
    if (request.kind == Kind::kAllReduce) group.all_reduce({whole}).wait();
    if (request.kind == Kind::kAllGather) group.all_gather({whole}).wait();
    if (request.kind == Kind::kExchange)
      group.exchange({whole, other}, {{request.partner, true}, {request.partner, false}}).wait();
  });
}

}  // namespace keel
