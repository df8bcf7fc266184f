// How much tensor memory a rank takes to train, found by playing its schedule through on the shapes alone.
// Tests hold it to the allocator's peak.
#pragma once

#include <cstdint>

#include "layout/mesh.h"
#include "model/precision.h"
#include "model/recompute.h"

namespace keel {

struct MemoryLedger {
  int64_t state_bytes = 0;    // weights, gradients and the optimizer's moments
  int64_t working_bytes = 0;  // the most on top: activations, messages, and the layers that ZeRO has gathered

  int64_t total_bytes() const { return state_bytes + working_bytes; }
};

struct Workload {
  Precision precision;
  Recompute recompute;
  int64_t tokens;  // of a micro-batch
  int64_t micro_batches;
  bool has_dropout = false;
  bool has_unlabelled_tokens = false;
  bool on_accelerator = false;
};

// For the mesh's own rank.
MemoryLedger training_memory(const ModelSpec& spec, const Mesh& mesh, const Workload& workload);

// How many tokens the head holds logits for at a time.
int64_t head_chunk_tokens(const ModelSpec& spec, const Mesh& mesh, bool on_accelerator = false);

constexpr int64_t precision_bytes(Precision precision) { return precision == Precision::kFp32 ? 4 : 2; }

}  // namespace keel
