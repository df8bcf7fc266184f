// out(activation(gate(x)) * the block's own embedding of the token), on this tensor rank's features.
#include <ATen/ops/cat.h>

#include "engine/layers/sublayer.h"

namespace keel {
namespace {

class PerLayerInput : public Sublayer {
 public:
  PerLayerInput(const PerLayerInputSpec& spec, const LayerContext& context, int64_t block)
      : kernels_(context.kernels),
        activation_(spec.activation),
        columns_(tensor_rank(context.groups.mesh).share(spec.features())),
        gate_(context, block_prefix(block) + "per_layer_gate"),
        out_(context, block_prefix(block) + "per_layer_out") {
    columns_.first += block * spec.size;
  }

  // The gate and the embedding lie side by side, as a gated activation takes them.
  void project(AsyncTensor& input, const MicroBatch& batch, SublayerSaved& saved) const override {
    saved.projected = at::cat({gate_.forward(input, batch), own(batch.side_stream)}, 1);
  }

  AsyncTensor forward(const MicroBatch& batch, SublayerSaved& saved) const override {
    const auto& both = std::any_cast<Tensor&>(saved.projected);
    return out_.reduced_forward(kernels_.activation_forward(both, activation_, true), batch);
  }

  AsyncTensor backward_input(AsyncTensor& gradient, const MicroBatch& batch,
                             SublayerSaved& saved) const override {
    const auto& both = std::any_cast<Tensor&>(saved.projected);
    const Tensor& activated = saved.kept.emplace<Tensor>(out_.backward_input(gradient, batch));
    kernels_.activation_backward(activated, both, activation_, true);
    own(batch.side_gradient).copy_(both.slice(1, columns_.count));
    return gate_.reduced_backward_input(both.slice(1, 0, columns_.count), batch);
  }

  void backward_weight(const Tensor& gradient, AsyncTensor input, const MicroBatch& batch,
                       const SublayerSaved& saved) const override {
    out_.backward_weight(gradient, std::any_cast<const Tensor&>(saved.kept), batch);
    gate_.backward_weight(std::any_cast<const Tensor&>(saved.projected).slice(1, 0, columns_.count),
                          input.wait(), batch);
  }

  bool trains_input_projection() const override { return gate_.trains(); }

 private:
  Tensor own(const Tensor& side) const { return side.narrow(1, columns_.first, columns_.count); }

  const Kernels& kernels_;
  Activation activation_;
  Range columns_;  // of the side stream
  ColumnParallelLinear gate_;
  RowParallelLinear out_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const PerLayerInputSpec& spec, const LayerContext& context,
                                        int64_t block) {
  return std::make_unique<PerLayerInput>(spec, context, block);
}

}  // namespace keel
