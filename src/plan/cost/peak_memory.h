// The most memory that any rank of a layout takes, and what fills it.
#pragma once

#include "layout/layer_memory.h"
#include "plan/cost/pipeline_profile.h"
#include "plan/cost/platform.h"

namespace keel {

// In bytes.
struct PeakMemory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;  // kept for the backward pass
  double working = 0;  // one layer's passing tensors, logits, messages, and the layers that ZeRO has gathered
  double runtime = 0;  // the program, its libraries' buffers, and the allocator's waste
  int64_t pipeline_rank = 0;

  double state() const { return weights + gradients + optimizer; }
  double total() const { return state() + activations + working + runtime; }
  // They sum to total(). The names are those of the JSON fields.
  std::vector<std::pair<const char*, double>> parts() const;
};

// Keel's memory, from the engine's parameter table and the ledger's account of each layer. It adds them up at
// the schedule's fullest moments, where training_memory follows every pass; a test holds the two together.
class EngineMemory {
 public:
  // For any layout with the same degrees, ZeRO stage and sequence parallelism.
  EngineMemory(const ModelSpec& spec, const Job& job, const Layout& layout);

  // For any that also has the same micro-batch and recomputation.
  ModelMemory layers(const Platform& platform, const Layout& layout) const;
  PeakMemory peak(const Platform& platform, const ModelMemory& layers, const PipelineProfile& profile) const;

 private:
  struct Held {
    double weights = 0, gradients = 0, optimizer = 0;
    double whole_weights = 0, whole_gradients = 0;  // while ZeRO has them gathered
  };

  const Job& job_;
  ModelSpec one_block_;
  Mesh mesh_;
  RankShare share_;
  Held embedding_, block_, head_;
  bool is_pipelined_;
};

// Another framework's, from what such frameworks keep and its fitted terms.
PeakMemory foreign_memory(const Platform& platform, const Job& job, const Layout& layout,
                          const PipelineProfile& profile);
// What that framework would report: with its allocator's cache, and on the rank that it logs.
double logged_bytes(const Platform& platform, const Job& job, const Layout& layout,
                    const PipelineProfile& profile);

// The most that PeakMemory::total() may be.
double usable_bytes(const Platform& platform);

}  // namespace keel
