#include "engine/model/head.h"

#include "core/base/units.h"
#include "core/layout/memory_ledger.h"

namespace keel {

Head::Head(const LayerContext& context)
    : spec_(context.spec),
      kernels_(context.kernels),
      norm_(context.norm("final_norm")),
      linear_(context, spec_.tied ? "embedding" : "head") {}

Tensor Head::forward(const Tensor& x, const MicroBatch& batch, Saved* saved) const {
  const Tensor& rows = batch.labelled_rows;
  const Tensor labelled = rows.defined() ? x.index_select(0, rows) : x;
  // Each chunk of it becomes its gradient once it has been used.
  const Tensor normed = kernels_.normalize(labelled, norm_);
  Tensor loss = x.new_zeros({}, at::kDouble);
  const int64_t chunk_tokens = head_chunk_tokens(spec_);
  for (int64_t first = 0; first < normed.size(0); first += chunk_tokens) {
    const Tensor chunk = normed.slice(0, first, first + chunk_tokens);
    const Tensor labels = batch.labels.slice(0, first, first + chunk_tokens);
    const Tensor logits = linear_.forward(chunk);
    const Tensor log_sum_exp = kernels_.log_sum_exp(logits, spec_.logit_scale);
    const Tensor right = logits.gather(1, labels.unsqueeze(1)).squeeze(1).to(at::kFloat) * spec_.logit_scale;
    loss += (log_sum_exp - right).sum(at::kDouble);
    if (saved == nullptr) continue;
    kernels_.cross_entropy_backward(logits, log_sum_exp, labels, spec_.logit_scale, batch.loss_weight);
    linear_.backward_weight(logits, chunk);
    chunk.copy_(linear_.backward_input(logits));
  }
  if (saved != nullptr) {
    kernels_.normalize_backward(normed, labelled, norm_, {});
    *saved = rows.defined() ? x.new_zeros(x.sizes()).index_copy_(0, rows, normed) : normed;
  }
  return loss;
}

Tensor Head::backward_input(const Tensor& /*gradient*/, const MicroBatch& /*batch*/, Saved& saved) const {
  return std::any_cast<Tensor>(saved);
}

Tensor Head::logits(const Tensor& x) const {
  return linear_.forward(kernels_.normalize(x, norm_)).to(at::kFloat) * spec_.logit_scale;
}

}  // namespace keel
