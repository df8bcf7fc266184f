// down(activation(gate(x)) * up(x)), or without the gate. The activation is never kept for the backward pass:
// it costs less to compute again than to hold.
#include <ATen/ops/softplus.h>

#include "engine/layers/sublayer.h"

namespace keel {
namespace {

class Mlp : public Sublayer {
 public:
  Mlp(const MlpSpec& spec, const LayerContext& context, const std::string& prefix)
      : spec_(spec),
        kernels_(context.kernels),
        gate_up_(context, prefix + "gate_up"),
        down_(context, prefix + "down"),
        xielu_(context.parameters.weight(prefix + "xielu")) {}

  void project(AsyncTensor& input, const MicroBatch& batch, SublayerSaved& saved) const override {
    saved.projected = gate_up_.forward(input, batch);
  }

  AsyncTensor forward(const MicroBatch& batch, SublayerSaved& saved) const override {
    const auto& gate_up = std::any_cast<Tensor&>(saved.projected);
    return down_.reduced_forward(xielu_.value.defined()
                                     ? kernels_.xielu_forward(gate_up, xielu_coefficients())
                                     : kernels_.activation_forward(gate_up, spec_.activation, spec_.gated),
                                 batch);
  }

  // Turns the projection into its gradient, and the activation's gradient into the activation.
  AsyncTensor backward_input(AsyncTensor& gradient, const MicroBatch& batch,
                             SublayerSaved& saved) const override {
    const auto& gate_up = std::any_cast<Tensor&>(saved.projected);
    const Tensor& activated = saved.kept.emplace<Tensor>(down_.backward_input(gradient, batch));
    if (!xielu_.value.defined()) {
      kernels_.activation_backward(activated, gate_up, spec_.activation, spec_.gated);
    } else if (const Tensor sums = kernels_.xielu_backward(activated, gate_up, xielu_coefficients());
               xielu_.gradient.defined()) {
      xielu_.gradient.slice(0, 0, 2).addcmul_(sums.sum(0),
                                              xielu_.value.slice(0, 0, 2).to(at::kFloat).sigmoid());
    }
    return gate_up_.reduced_backward_input(gate_up, batch);
  }

  void backward_weight(const Tensor& gradient, AsyncTensor input, const MicroBatch& batch,
                       const SublayerSaved& saved) const override {
    down_.backward_weight(gradient, std::any_cast<const Tensor&>(saved.kept), batch);
    gate_up_.backward_weight(std::any_cast<const Tensor&>(saved.projected), input.wait(), batch);
  }

  bool trains_input_projection() const override { return gate_up_.trains(); }

 private:
  Tensor xielu_coefficients() const {
    Tensor numbers = xielu_.value.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    numbers.slice(0, 0, 2).copy_(at::softplus(numbers.slice(0, 0, 2)));
    numbers[1].add_(numbers[2]);
    return numbers;
  }

  const MlpSpec& spec_;
  const Kernels& kernels_;
  ColumnParallelLinear gate_up_;
  RowParallelLinear down_;
  const Weight& xielu_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const MlpSpec& spec, const LayerContext& context, int64_t block) {
  return std::make_unique<Mlp>(spec, context, block_prefix(block));
}

}  // namespace keel
