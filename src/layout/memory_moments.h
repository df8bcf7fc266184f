// The moments of a step at which a rank may be at its fullest, in counts of layers and not in bytes. So the
// planner follows a schedule once, for all the micro-batch sizes, ZeRO stages and tensor degrees that share
// it.
#pragma once

#include <optional>

#include "layout/schedule.h"
#include "model/parameter_table.h"

namespace keel {

// What a pipeline rank holds, summed over the micro-batches in flight.
struct Holdings {
  struct Layers {
    int32_t resident = 0;  // whose parameters are on this rank
    int32_t saved = 0;     // blocks that have gone forward and have not yet added to their weights' gradients
    int32_t deferred = 0;  // those of them that have gone backward for their input
  };

  int64_t pipeline_rank = 0;
  std::vector<Layers> kinds;
  int64_t micro_batches = 0;  // counted once for each stage that they are in
  int64_t messages = 0;       // between layers: being worked on, received early, or still being sent
};

// One layer's pass. Layers are given by their kinds.
struct LayerPass {
  static constexpr int kNone = -1;

  Action::Kind pass;
  int layer;
  int prefetched;  // whose weights ZeRO 3 gathers meanwhile
  int reducing;    // the last to have made its gradients, which ZeRO 2 may still be sending

  auto operator<=>(const LayerPass&) const = default;
};

struct Moment {
  LayerPass work;
  Holdings before;
};

// Of one pipeline rank, or of all. A moment that another exceeds in every way is left out.
std::vector<Moment> fullest_moments(const LayerKinds& kinds, const std::vector<Range>& stages,
                                    const std::vector<std::vector<Pass>>& orders, int64_t micro_batches,
                                    std::optional<int64_t> only_rank = {});

// More micro-batches than this only lengthen the pipeline's steady state.
int64_t distinct_micro_batches(const Layout& layout, int64_t micro_batches);

}  // namespace keel
