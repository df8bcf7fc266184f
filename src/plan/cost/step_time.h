// How long a training step takes, and where the time goes on the busiest rank.
#pragma once

#include <utility>
#include <vector>

#include "plan/cost/layer_time.h"
#include "plan/cost/pipeline_profile.h"

namespace keel {

struct StepTime {
  LayerTime layers;
  double host = 0;      // the device waits for kernels to be launched
  double pipeline = 0;  // messages between stages
  double bubble = 0;
  double data = 0;  // gradients and weights, along the data and context axes
  double optimizer = 0;
  double stragglers = 0;  // the slowest of many nodes sets the pace

  double total() const { return layers.total() + host + pipeline + bubble + data + optimizer + stragglers; }
  // They sum to total(). The names are those of the JSON fields.
  std::vector<std::pair<const char*, double>> parts() const;
};

StepTime step_time(const Platform& platform, const TrainingJob& job, const Strategy& layout,
                   const LayerTimes& layers, const PipelineProfile& profile);

}  // namespace keel
