// What lies between a branch's norms. model/sublayers describes each kind, and a file here computes it.
#pragma once

#include "engine/layers/linear.h"

namespace keel {

// What a sublayer keeps of one micro-batch between its passes.
struct SublayerSaved {
  std::any decided;    // by the first project(), for any later one
  std::any projected;  // by project(); recomputation drops it, and calls that again
  std::any kept;       // by forward() and backward_input()
};

// Its inputs have all of the micro-batch's tokens, which may still be on their way. It starts the sum of its
// results over the tensor group.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // The two halves of the forward pass. The input is freed between them.
  virtual void project(AsyncTensor& input, const MicroBatch& batch, SublayerSaved& saved) const = 0;
  virtual AsyncTensor forward(const MicroBatch& batch, SublayerSaved& saved) const = 0;

  // `gradient` is the output's, in both.
  virtual AsyncTensor backward_input(AsyncTensor& gradient, const MicroBatch& batch,
                                     SublayerSaved& saved) const = 0;
  // `input` is made again only if `trains_input_projection`, and may still be on its way.
  virtual void backward_weight(const Tensor& gradient, AsyncTensor input, const MicroBatch& batch,
                               const SublayerSaved& saved) const = 0;
  virtual bool trains_input_projection() const = 0;
};

// One for each kind of SublayerSpec.
std::unique_ptr<Sublayer> make_sublayer(const AttentionSpec& spec, const LayerContext& context,
                                        int64_t block);
std::unique_ptr<Sublayer> make_sublayer(const LatentAttentionSpec& spec, const LayerContext& context,
                                        int64_t block);
std::unique_ptr<Sublayer> make_sublayer(const ExpertsSpec& spec, const LayerContext& context, int64_t block);
std::unique_ptr<Sublayer> make_sublayer(const GatedDeltaNetSpec& spec, const LayerContext& context,
                                        int64_t block);
std::unique_ptr<Sublayer> make_sublayer(const PerLayerInputSpec& spec, const LayerContext& context,
                                        int64_t block);
std::unique_ptr<Sublayer> make_sublayer(const MlpSpec& spec, const LayerContext& context, int64_t block);

}  // namespace keel
