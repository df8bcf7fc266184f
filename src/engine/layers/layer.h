// A model is a list of layers, each with its backward pass written out in two halves.
#pragma once

#include <any>
#include <memory>
#include <string>

#include "engine/layers/micro_batch.h"
#include "engine/model/parameters.h"
#include "model/recompute.h"

namespace keel {

// What a layer keeps of one micro-batch between its passes.
using Saved = std::any;

class Layer {
 public:
  virtual ~Layer() = default;
  // `saved` is null when no backward pass follows.
  virtual Tensor forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const = 0;
  // The gradient of the input, which the layer before waits for.
  virtual Tensor backward_input(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const = 0;
  // Adds to the gradients of the weights, at any time after that.
  virtual void backward_weight(const MicroBatch& batch, Saved& saved) const = 0;
  // Both halves. A block works on the second while the tensor group communicates for the first.
  virtual Tensor backward(const Tensor& gradient, const MicroBatch& batch, Saved& saved) const {
    Tensor x_gradient = backward_input(gradient, batch, saved);
    backward_weight(batch, saved);
    return x_gradient;
  }
};

// What layers are built from. All of it must outlive them.
struct LayerContext {
  const ModelSpec& spec;
  const RankShare& share;
  const Device& device;
  const Kernels& kernels;
  const Groups& groups;
  const Parameters& parameters;
  Recompute recompute;

  Norm norm(const std::string& name, const NormSpec& norm) const {
    return {norm.kind, norm.eps, parameters.weight(name + ".weight"), parameters.weight(name + ".bias"),
            norm.is_zero_centered ? 1.0F : 0.0F};
  }
};

// The row of each id within a share of the vocabulary, and whether it lies elsewhere, which makes that row
// meaningless.
std::pair<Tensor, Tensor> find_in_share(const Tensor& ids, Range vocabulary);

// Takes no input.
std::unique_ptr<Layer> make_embedding(const LayerContext& context);
std::unique_ptr<Layer> make_block(const LayerContext& context, int64_t index);

}  // namespace keel
