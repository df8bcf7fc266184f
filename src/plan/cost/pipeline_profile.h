// What a pipeline's schedule comes to, in counts of blocks and passes. One profile serves every layout with
// the same stages, schedule and number of micro-batches.
#pragma once

#include <array>
#include <vector>

#include "plan/cost/framework.h"
#include "plan/cost/job.h"

namespace keel {

// A pipeline rank's layers, and what it holds at some moment.
struct RankLoad {
  int64_t rank = 0;
  bool has_embedding = false;
  bool has_head = false;
  int64_t blocks = 0;
  // Summed over the micro-batches in flight:
  int64_t passes = 0;           // stages that have gone forward and not yet all the way back
  int64_t kept_blocks = 0;      // blocks that wait for their backward pass
  int64_t deferred_blocks = 0;  // and those that wait only for their weights' gradients
  int64_t messages = 0;  // what passes between layers: being worked on, received early, or still being sent

  double parameters(const ParameterCounts& counts) const;
  // Whether it has at least as much of everything.
  bool covers(const RankLoad& other) const;
};

// The start of one layer's pass.
struct Moment {
  // kLookUp is the embedding's forward pass, and kBeforeHead the last block's, during which the head is
  // fetched.
  enum Work : uint8_t {
    kForward,
    kInput,
    kWeight,
    kBackward,
    kHead,
    kEmbedding,
    kLookUp,
    kBeforeHead,
    kWorks
  };
  enum Layer : uint8_t { kNoLayer, kEmbeddingLayer, kBlockLayer, kHeadLayer, kLayers };

  RankLoad load;
  Work work = kForward;
  Layer sending = kNoLayer;     // the last to have made its gradients, which ZeRO 2 may still be sending
  int64_t gathered_blocks = 0;  // whose weights ZeRO 3 holds whole
};

// What others exceed in every way is left out of both lists.
struct PipelineProfile {
  std::vector<RankLoad> loads;  // the first rank comes first
  std::vector<Moment> moments;  // only from the engine's schedules
  // By Recompute: how long the busiest rank is idle in a step, over the time that a micro-batch takes on the
  // mean rank.
  std::array<double, 3> idle{};
};

// Plays the engine's own stages and schedule through.
PipelineProfile engine_profile(const ModelSpec& spec, const Shape& shape, const Layout& layout,
                               int64_t micro_batches);
// From the closed form of 1F1B, for other frameworks.
PipelineProfile foreign_profile(const Framework& framework, const Shape& shape, const Layout& layout,
                                int64_t micro_batches);

// More micro-batches than this only lengthen the steady state, and give the same profile.
int64_t distinct_micro_batches(const Layout& layout, int64_t micro_batches);

}  // namespace keel
