// Takes training steps, and saves and restores their state.
#pragma once

#include "core/data/batches.h"
#include "core/run/checkpoint.h"
#include "core/run/results.h"
#include "engine/model/model.h"
#include "engine/train/optimizer.h"

namespace keel {

class Trainer {
 public:
  // `micro_batch` counts sequences. `model` must outlive the trainer.
  Trainer(const Model& model, Recipe recipe, const PreparedData& data, int64_t micro_batch);

  StepResult take_step(int64_t step) const;

  // Reads the optimizer's state; the model was made with the checkpoint's weights.
  void restore(const Checkpoint& checkpoint) const;
  // Writes this rank's files, and returns their entries for the manifest.
  Json save(const Path& folder) const;

 private:
  const Model& model_;
  Recipe recipe_;
  Batches batches_;
  int64_t micro_batch_;
  Optimizer optimizer_;
};

}  // namespace keel
