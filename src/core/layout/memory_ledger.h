// How much tensor memory training takes, from the shapes alone. Tests hold it to the allocator's peak.
#pragma once

#include <cstdint>

#include "core/recipe/recipe.h"
#include "core/spec/model_spec.h"

namespace keel {

struct MemoryLedger {
  int64_t state_bytes = 0;      // weights, gradients and the optimizer's moments
  int64_t saved_bytes = 0;      // what a micro-batch keeps for its backward pass
  int64_t transient_bytes = 0;  // the most that one layer needs on top

  int64_t total_bytes() const { return state_bytes + saved_bytes + transient_bytes; }
};

// For micro-batches of `tokens` tokens.
MemoryLedger training_memory(const ModelSpec& spec, Precision precision, Recompute recompute, int64_t tokens);

// How many tokens the head holds logits for at a time.
int64_t head_chunk_tokens(const ModelSpec& spec);

constexpr int64_t precision_bytes(Precision precision) { return precision == Precision::kFp32 ? 4 : 2; }

}  // namespace keel
