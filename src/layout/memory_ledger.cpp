#include "layout/memory_ledger.h"

#include "layout/rank_share.h"

namespace keel {

MemoryLedger::MemoryLedger(const ModelSpec& spec, const LayerKinds& kinds, const Mesh& mesh,
                           Precision precision) {
  constexpr double kFloatBytes = 4;
  for (const int64_t layer : kinds.first_layers) {
    LayerState& state = kinds_.emplace_back();
    for (const LocalParameter& parameter : local_parameters(spec, mesh, layer)) {
      const double width = parameter.is_fp32 ? kFloatBytes : precision_bytes(precision);
      // Two moments, and master weights unless those are the values themselves.
      const double optimizer_bytes = (width == kFloatBytes ? 2 : 3) * kFloatBytes;
      const double whole = parameter.padded_rows * parameter.columns;
      if (parameter.zero >= kShardsValues) state.whole_weights += whole * width;
      if (parameter.zero >= kShardsGradients && !parameter.frozen)
        state.whole_gradients += whole * kFloatBytes;
      if (parameter.layer != layer) continue;
      state.weights += parameter.held_size(kShardsValues) * width;
      state.gradients += parameter.held_size(kShardsGradients) * kFloatBytes;
      state.optimizer += parameter.held_size(kShardsOptimizer) * optimizer_bytes;
    }
  }
}

double MemoryLedger::working_bytes(const LayerPass& work, const LayerMemory& layer) const {
  const LayerState& own = kinds_[work.layer];
  const bool is_embedding = work.layer == 0;
  const bool is_head = work.layer + 1 == std::ssize(kinds_);
  const double others = (work.prefetched == LayerPass::kNone ? 0 : kinds_[work.prefetched].whole_weights) +
                        (work.reducing == LayerPass::kNone ? 0 : kinds_[work.reducing].whole_gradients);
  switch (work.pass) {
    case Action::Kind::kForward:
      return others + layer.forward.peak + own.whole_weights + (is_head ? own.whole_gradients : 0);
    case Action::Kind::kBackwardInput:
      return others + layer.backward_input.peak + own.whole_weights;
    case Action::Kind::kBackwardWeight:
      return others + layer.backward_weight.peak + own.whole_gradients;
    default:
      return others + layer.backward.peak + (is_embedding ? 0 : own.whole_weights) + own.whole_gradients;
  }
}

TensorMemory MemoryLedger::peak(const ActivationMemory& activations,
                                const std::vector<Moment>& moments) const {
  TensorMemory fullest;
  for (const auto& [work, before] : moments) {
    TensorMemory memory{
        .activations = static_cast<double>(before.micro_batches) * activations.micro_batch_bytes,
        .working = working_bytes(work, activations.layers[work.layer]) +
                   static_cast<double>(before.messages) * activations.message_bytes,
        .pipeline_rank = before.pipeline_rank};
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      const auto [resident, saved, deferred] = before.kinds[kind];
      memory.weights += resident * kinds_[kind].weights;
      memory.gradients += resident * kinds_[kind].gradients;
      memory.optimizer += resident * kinds_[kind].optimizer;
      memory.activations += static_cast<double>(saved) * activations.layers[kind].forward.net +
                            static_cast<double>(deferred) * activations.layers[kind].backward_input.net;
    }
    if (memory.bytes() > fullest.bytes()) fullest = memory;
  }
  return fullest;
}

TensorMemory training_memory(const ModelSpec& spec, const Mesh& mesh, const StepShape& workload) {
  const LayerKinds kinds(spec);
  const int64_t micro_batches = distinct_micro_batches(mesh.layout(), workload.micro_batches);
  return MemoryLedger(spec, kinds, mesh, workload.precision)
      .peak(activation_memory(spec, kinds, mesh, workload),
            fullest_moments(kinds, balance_stages(spec, mesh), order_passes(mesh, micro_batches),
                            micro_batches, mesh.index(Axis::kPipeline)));
}

}  // namespace keel
