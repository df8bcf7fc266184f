// Chooses each token's experts and weighs them, all in fp32. Every tensor rank does so for all tokens.
#pragma once

#include "engine/layers/linear.h"

namespace keel {

class Router {
 public:
  // What the first forward pass settles, so that a recomputation routes exactly as it did.
  struct Decision {
    Tensor experts;   // [tokens, top_k]
    Tensor pressure;  // [sequences, experts]: the balancing loss's gradient by a token's scores, if this rank
                      // adds it
  };

  Router(const ExpertsSpec& spec, const LayerContext& context, int64_t block);

  bool trains() const { return linear_.trains(); }
  // [tokens, experts]. If `decision` is empty, it is made and added to the micro-batch's tally.
  Tensor scores(const Tensor& input, const MicroBatch& batch, Decision& decision) const;
  // [tokens, top_k].
  Tensor weights(const Tensor& scores, const Decision& decision) const;
  // From a term of the weights' gradient, that of the logits'.
  Tensor logits_gradient(Tensor gradient, const Tensor& scores, const Decision& decision,
                         const MicroBatch& batch) const;
  Tensor backward_input(const Tensor& logits_gradient, const MicroBatch& batch) const {
    return linear_.backward_input(logits_gradient, batch);
  }
  void backward_weight(const Tensor& logits_gradient, const Tensor& input, const MicroBatch& batch) const;

 private:
  bool is_sigmoid() const { return selection_bias_.value.defined(); }
  Tensor choose_within_groups(const Tensor& scores) const;
  void tally(const Tensor& scores, const MicroBatch& batch, Decision& decision) const;

  const ExpertsSpec& spec_;
  int64_t block_;
  bool keeps_tally_;  // one tensor rank does
  double logit_scale_;
  ColumnParallelLinear linear_;
  const Weight& selection_bias_;
  const Weight& expert_scale_;
};

}  // namespace keel
