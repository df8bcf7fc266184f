#include "engine/layers/qk_norm.h"

namespace keel {
namespace {

// A copy with a row for each vector that `norm` takes.
Tensor as_rows(const Tensor& heads, const Norm& norm) {
  return heads.clone(at::MemoryFormat::Contiguous).view({-1, norm.weight.value.size(0)});
}

}  // namespace

QkNorm::QkNorm(const AttentionSpec& spec, const LayerContext& context, const std::string& prefix)
    : kernels_(context.kernels),
      norms_{context.norm(prefix + "query_norm", spec.qk_norm->query),
             context.norm(prefix + "key_norm", spec.qk_norm->key)} {}

QkNorm::Saved QkNorm::forward(const QueryKeyValue& qkv) const {
  Saved saved;
  for (int i = 0; const Tensor& heads : {qkv.query, qkv.key}) {
    saved[i] = as_rows(heads, norms_[i]);
    heads.copy_(kernels_.norm_forward(saved[i], norms_[i]).view_as(heads));
    ++i;
  }
  return saved;
}

void QkNorm::backward(const QueryKeyValue& gradients, Saved saved) const {
  for (int i = 0; const Tensor& heads : {gradients.query, gradients.key}) {
    const Tensor rows = as_rows(heads, norms_[i]);
    kernels_.norm_backward(rows, std::exchange(saved[i], {}), norms_[i], {});
    heads.copy_(rows.view_as(heads));
    ++i;
  }
}

}  // namespace keel
