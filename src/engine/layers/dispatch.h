// Takes each token to its experts, and their results back. A rank sends the tokens for those experts that
// ranks with its own tensor index hold, so the tensor group's results are terms of a sum.
#pragma once

#include "engine/layers/layer.h"

namespace keel {

// Which experts a rank sends tokens to. It numbers them from 0, as slots.
struct ExpertSlots {
  ExpertSlots(const ExpertsSpec& spec, const LayerContext& context);

  std::vector<Range> of_member;  // of the expert group
  Tensor of_expert;              // one past the last slot for any other expert
};

class Dispatch {
 public:
  // `experts` is [tokens, top_k]. It waits for the device once, to learn how many rows go where. All ranks of
  // the expert group make theirs together, and then make the same calls.
  Dispatch(const Tensor& experts, const ExpertSlots& slots, const Device& device, const Group& group);

  // Where the rows of each of this rank's experts start, and where the last end.
  std::span<const int64_t> offsets() const { return offsets_; }
  // From a row for each token to one for each token that came to each expert.
  Tensor send(const Tensor& x) const { return arrive(start_sending(x.index_select(0, tokens_))); }
  // The same, together with a number for each choice.
  std::pair<Tensor, Tensor> send(const Tensor& x, const Tensor& of_choices) const;
  // Back to the sum of each token's rows.
  Tensor collect(Tensor rows) const;
  // Back to a number for each choice, in two steps. Those of other tensor ranks are 0.
  AsyncTensor start_returning(Tensor rows) const;
  Tensor collect_choices(AsyncTensor returning) const;

 private:
  void plan_exchange(const Tensor& counts, const ExpertSlots& slots, const Device& device);
  AsyncTensor start_sending(Tensor rows) const;
  Tensor arrive(AsyncTensor sending) const;

  const Kernels* kernels_;
  const Group* group_;
  // The rows that this rank sends lie in the order of their slots.
  Tensor choices_, tokens_;               // for each of them, its index among all choices, and its token
  Tensor places_;                         // [tokens, top_k]: each choice's row, or -1
  std::vector<int64_t> sent_, received_;  // by member
  // Rows arrive by sender. These put them in the order of their experts, and back.
  Tensor by_expert_, by_sender_;
  std::vector<int64_t> offsets_ = {0};
};

}  // namespace keel
