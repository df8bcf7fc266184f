// The memory that a rank's tensors take while it trains. Training checks a run against this account, and the
// planner searches with it. Tests hold it to the allocator's peak.
#pragma once

#include "layout/layer_memory.h"
#include "layout/memory_moments.h"

namespace keel {

// In bytes.
struct TensorMemory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  // kept for the backward pass
  double working = 0;  // one layer's passing tensors, logits, messages, and the layers that ZeRO has gathered
  int64_t pipeline_rank = 0;

  double state() const { return weights + gradients + optimizer; }
  double bytes() const { return state() + activations + working; }
};

class MemoryLedger {
 public:
  // For the mesh's place along every axis but the pipeline.
  MemoryLedger(const ModelSpec& spec, const LayerKinds& kinds, const Mesh& mesh, Precision precision);

  // At the fullest of the moments.
  TensorMemory peak(const ActivationMemory& activations, const std::vector<Moment>& moments) const;

 private:
  struct LayerState {
    double weights = 0, gradients = 0, optimizer = 0;
    double whole_weights = 0, whole_gradients = 0;  // while ZeRO has them gathered
  };

  double working_bytes(const LayerPass& work, const LayerMemory& layer) const;

  std::vector<LayerState> kinds_;
};

// The peak of the mesh's own rank.
TensorMemory training_memory(const ModelSpec& spec, const Mesh& mesh, const StepShape& workload);

}  // namespace keel
