// What each pass through a layer does to the memory that tensors take. It follows engine/layers.
#pragma once

#include "layout/mesh.h"
#include "model/parameter_table.h"
#include "model/precision.h"
#include "model/recompute.h"

namespace keel {

struct StepShape {
  Precision precision;
  Recompute recompute;
  int64_t tokens;  // of a micro-batch, over all its context ranks
  int64_t micro_batches;
  bool has_dropout = false;
  bool has_unlabelled_tokens = false;
  bool on_accelerator = false;
};

// Both are in bytes, from where the pass started.
struct MemoryChange {
  int64_t peak = 0;
  int64_t net = 0;

  // Negative bytes are freed.
  void add(int64_t bytes) {
    net += bytes;
    peak = std::max(peak, net);
  }
  // Taken and freed again.
  void touch(int64_t bytes) { peak = std::max(peak, net + bytes); }
};

// A pass's input is there when it starts. It leaves its output, and frees what no later pass needs.
struct LayerMemory {
  MemoryChange forward, backward_input, backward_weight;
  MemoryChange backward;  // both halves at once
};

struct ActivationMemory {
  std::vector<LayerMemory> layers;  // by kind
  int64_t message_bytes = 0;        // of what passes between layers
  int64_t micro_batch_bytes = 0;    // of ids, labels, RoPE's tables and the side stream
};

ActivationMemory activation_memory(const ModelSpec& spec, const LayerKinds& kinds, const Mesh& mesh,
                                   const StepShape& workload);

// How many tokens the head holds logits for at a time.
int64_t head_chunk_tokens(const ModelSpec& spec, const Mesh& mesh, bool on_accelerator = false);

// Into how many pieces a micro-batch's rows are cut, so that the tensor group's collectives overlap their
// products. A product of fewer than `least_rows` would be slow.
inline constexpr int64_t kPieceRows = 1024;
constexpr int64_t tensor_pieces(int64_t rows, int64_t least_rows = kPieceRows) {
  return std::clamp<int64_t>(rows / least_rows, 1, 4);
}

constexpr int64_t precision_bytes(Precision precision) { return precision == Precision::kFp32 ? 4 : 2; }

}  // namespace keel
