// The sum of each token's chosen experts, by their weights. No token is dropped, and no group is padded. A
// weight multiplies its expert's activation, so no expert's result has to be kept for the weight's gradient.
#pragma once

#include "engine/layers/dispatch.h"
#include "engine/layers/grouped_linear.h"
#include "engine/layers/router.h"
#include "engine/layers/sublayer.h"

namespace keel {

class RoutedExperts {
 public:
  // What it keeps between its passes, beside what it has decided. Most has a row for each token that came.
  struct Projected {
    Tensor scores;
    Tensor rows, weights, gate_up;
  };
  struct Kept {
    Tensor logits_gradient;
    Tensor gradient, activated;
  };

  RoutedExperts(const ExpertsSpec& spec, const LayerContext& context, int64_t block);

  const Router& router() const { return router_; }
  // Fills `decided` if that is empty. The other passes take it as it is left.
  Projected project(const Tensor& input, Tensor router_input, const MicroBatch& batch,
                    std::any& decided) const;
  Tensor forward(const Projected& projected, const std::any& decided) const;
  // The gradient of the experts' input. The router's follows from kept.logits_gradient.
  Tensor backward_input(Tensor gradient, const MicroBatch& batch, const Projected& projected,
                        const std::any& decided, Kept& kept) const;
  // Of the experts alone, likewise.
  void backward_weight(const Projected& projected, const std::any& decided, const Kept& kept) const;

 private:
  struct Routes {
    Router::Decision decision;
    Dispatch dispatch;
  };

  void note_load(const Dispatch& dispatch, const Tensor& input, RoutingTally& tally) const;

  const ExpertsSpec& spec_;
  const Device& device_;
  const Kernels& kernels_;
  const Groups& groups_;
  int64_t block_;
  Router router_;
  ExpertSlots slots_;
  GroupedLinear gate_up_, down_;
};

}  // namespace keel
