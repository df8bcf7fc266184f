// The most memory that any rank of a layout takes, and what fills it.
#pragma once

#include "layout/memory_ledger.h"
#include "plan/cost/pipeline_profile.h"
#include "plan/cost/platform.h"

namespace keel {

struct PeakMemory : TensorMemory {
  double runtime = 0;  // the bytes of the program, its libraries' buffers, and the allocator's waste

  double total() const { return bytes() + runtime; }
  // They sum to total(). The names are those of the JSON fields.
  std::vector<std::pair<const char*, double>> parts() const;
};

// Keel's tensors, for layouts with the same degrees, ZeRO stage and sequence parallelism.
MemoryLedger engine_ledger(const ModelSpec& spec, const TrainingJob& job, const Strategy& layout);
// For those that also have the same micro-batch and recomputation.
ActivationMemory engine_activations(const Platform& platform, const ModelSpec& spec, const TrainingJob& job,
                                    const Strategy& layout);
// Adds what Keel takes beside its tensors.
PeakMemory with_runtime(const Platform& platform, const TensorMemory& tensors);

// Another framework's, from what such frameworks keep and its fitted terms.
PeakMemory foreign_memory(const Platform& platform, const TrainingJob& job, const Strategy& layout,
                          const PipelineProfile& profile);
// What that framework would report: with its allocator's cache, and on the rank that it logs.
double logged_bytes(const Platform& platform, const TrainingJob& job, const Strategy& layout,
                    const PipelineProfile& profile);

// The most that PeakMemory::total() may be.
double usable_bytes(const Platform& platform);

}  // namespace keel
