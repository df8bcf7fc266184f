// A whole model on one device.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/model/head.h"

namespace keel {

class Model {
 public:
  // A model that is to be trained has a `recompute` policy. `device` must outlive it.
  Model(ModelSpec spec, const Device& device, const WeightSource& weights,
        std::optional<Recompute> recompute = {});

  const ModelSpec& spec() const { return spec_; }
  const Device& device() const { return device_; }
  const Parameters& parameters() const { return parameters_; }

  // The sum of the labels' losses, as an fp64 scalar on the device.
  Tensor score(const MicroBatch& batch) const;
  // The same, adding its gradients, times the batch's loss_weight, to the parameters'.
  Tensor score_and_differentiate(const MicroBatch& batch) const;
  // Those of the last `tokens` tokens, in fp32.
  Tensor logits(const MicroBatch& batch, int64_t tokens) const;

 private:
  // The input of the head.
  Tensor hidden_states(const MicroBatch& batch) const;

  ModelSpec spec_;
  const Device& device_;
  Parameters parameters_;
  std::vector<std::unique_ptr<Layer>> layers_;
  const Head* head_;  // the last of them
};

}  // namespace keel
