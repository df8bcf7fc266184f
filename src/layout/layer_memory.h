// What each pass of each kind of layer does to a rank's memory. It follows the layers in engine/model.
#pragma once

#include "layout/memory_ledger.h"
#include "layout/rank_share.h"

namespace keel {

// Both are in bytes, from where the pass started.
struct MemoryChange {
  int64_t peak = 0;
  int64_t net = 0;

  // Negative bytes are freed.
  void add(int64_t bytes) { add({bytes, bytes}); }
  // Taken and freed again.
  void touch(int64_t bytes) { add({bytes, 0}); }
  void add(const MemoryChange& next) {
    peak = std::max(peak, net + next.peak);
    net += next.net;
  }
};

// A pass's input is there when it starts. It leaves its output, and frees what no later pass needs.
struct LayerMemory {
  MemoryChange forward, backward_input, backward_weight;
  MemoryChange backward;  // both halves at once
};

struct ModelMemory {
  LayerMemory embedding, block, head;
  int64_t message_bytes;      // of what passes between layers
  int64_t micro_batch_bytes;  // of ids, labels and the rotation
};

ModelMemory model_memory(const ModelSpec& spec, const Mesh& mesh, const RankShare& share,
                         const Workload& workload);

}  // namespace keel
