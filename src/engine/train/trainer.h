// Takes this rank's part in training steps, and saves and restores its share of their state.
#pragma once

#include "core/data/batches.h"
#include "core/run/checkpoint.h"
#include "core/run/results.h"
#include "engine/model/pipeline.h"
#include "engine/train/optimizer.h"

namespace keel {

class Trainer {
 public:
  // `micro_batch` counts sequences. `model` must outlive the trainer.
  Trainer(Model& model, Recipe recipe, const PreparedData& data, int64_t micro_batch);

  // All ranks get the same loss, norm and tokens.
  StepResult take_step(int64_t step, bool traced);

  // Reads the optimizer's state; the model was made with the checkpoint's weights.
  void restore(const Checkpoint& checkpoint) const;
  // Writes this rank's files, and returns their entries for the manifest.
  Json save(const Path& folder) const;

 private:
  Model& model_;
  Recipe recipe_;
  Batches batches_;
  int64_t micro_batch_;
  int64_t micro_batches_;
  std::vector<Action> actions_;
  Optimizer optimizer_;
};

}  // namespace keel
