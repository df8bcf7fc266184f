// The portable kernels of a mixture of experts.
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/stack.h>

#include "engine/kernels/kernels.h"

namespace keel {
namespace {

struct ClampedGate {
  ClampedGate(const Tensor& gate_up, const Gating& gating)
      : gate(gate_up.slice(1, 0, {}, 2).to(at::kFloat).clamp_max(gating.limit)),
        factor(gate_up.slice(1, 1, {}, 2).to(at::kFloat).clamp(-gating.limit, gating.limit) + 1),
        share((gate * gating.sharpness).sigmoid()) {}

  Tensor activated() const { return gate * share * factor; }

  Tensor gate, factor, share;
};

}  // namespace

Tensor GroupedMatmul::for_each_group(const Matmul& matmul) const {
  Tensor result = out.defined() ? out : a.new_empty({a.size(0), b.size(2)});
  for (int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
    const auto own = [&](const Tensor& x, int dim) {
      return x.slice(dim, offsets[group], offsets[group + 1]);
    };
    if (offsets[group] == offsets[group + 1]) continue;
    if (b.dim() == 3) {
      matmul(own(result, 0), own(a, 0), b[group], out.defined());
    } else {
      matmul(out[group], own(a, 1), own(b, 0), true);
    }
  }
  return result;
}

Tensor Kernels::grouped_matmul(const GroupedMatmul& call) const {
  return call.for_each_group(std::bind_front(&Kernels::matmul, this));
}

bool suits_library(const GroupedMatmul& call) {
  const auto is_aligned = [](const Tensor& x) {
    const auto on_16_bytes = [&](int64_t count) { return count * x.element_size() % 16 == 0; };
    return x.numel() > 0 && on_16_bytes(x.storage_offset()) && on_16_bytes(x.size(-1)) &&
           std::ranges::count_if(x.strides(), on_16_bytes) == x.dim() - 1;
  };
  return !call.out.defined() && call.a.stride(1) == 1 && is_aligned(call.a) && is_aligned(call.b);
}

Tensor library_grouped_matmul(const GroupedMatmul& call, const Tensor& ends) {
  return at::_grouped_mm(call.a, call.b, ends);
}

Tensor Kernels::expert_activation(const Tensor& gate_up, const Tensor& weights, const Gating& gating) const {
  const Tensor activated = gating.limit > 0
                               ? ClampedGate(gate_up, gating).activated()
                               : Kernels::activation_forward(gate_up.to(at::kFloat), gating.activation, true);
  return (activated * weights.unsqueeze(1)).to(gate_up.scalar_type());
}

Tensor Kernels::expert_activation_backward(const Tensor& gradient, const Tensor& gate_up,
                                           const Tensor& weights, const Gating& gating) const {
  // The second starts as the activation's gradient.
  const Tensor projection = gate_up.to(at::kFloat);
  const Tensor activated = gradient * weights.unsqueeze(1);
  if (gating.limit > 0) {
    const ClampedGate point(gate_up, gating);
    const Tensor slope = point.share * (1 + gating.sharpness * point.gate * (1 - point.share));
    projection.copy_(
        at::stack(
            {activated * point.factor * slope * (projection.slice(1, 0, {}, 2) <= gating.limit),
             activated * point.gate * point.share * (projection.slice(1, 1, {}, 2).abs() <= gating.limit)},
            2)
            .flatten(1));
    activated.copy_(point.activated());
  } else {
    Kernels::activation_backward(activated, projection, gating.activation, true);
  }
  gate_up.copy_(projection);
  Tensor weights_gradient = (activated * gradient).sum(1);
  gradient.copy_(activated * weights.unsqueeze(1));
  return weights_gradient;
}

Tensor Kernels::sum_rows(const Tensor& rows, const Tensor& places) const {
  const Tensor sums = rows.new_zeros({places.size(0), rows.size(1)}, at::kFloat);
  for (int64_t i = 0; i < places.size(1) && rows.size(0) > 0; ++i) {
    const Tensor column = places.select(1, i);
    sums.add_(rows.index_select(0, column.clamp_min(0)).masked_fill_(column.unsqueeze(1) < 0, 0));
  }
  return sums.to(rows.scalar_type());
}

}  // namespace keel
