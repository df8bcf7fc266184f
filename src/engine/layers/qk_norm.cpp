#include "engine/layers/qk_norm.h"

#include <ATen/ops/ones.h>

namespace keel {
namespace {

// A copy with a row for each vector that `norm` takes.
Tensor as_rows(const Tensor& heads, const Norm& norm) {
  return heads.clone(at::MemoryFormat::Contiguous).view({-1, norm.weight.value.size(0)});
}

Tensor fp32_copy(const Tensor& x) { return x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true); }

}  // namespace

QkNorm::QkNorm(const AttentionSpec& spec, const LayerContext& context, const std::string& prefix)
    : kernels_(context.kernels),
      group_(context.groups.tensor),
      norms_{context.norm(prefix + "query_norm", spec.qk_norm->query)},
      is_split_(spec.qk_norm->spans_heads && group_.size() > 1) {
  if (spec.kv_lender) return;
  norms_.push_back(context.norm(prefix + "key_norm", spec.qk_norm->key));
  if (!spec.qk_norm->has_value_norm) return;
  ones_.value = at::ones({spec.head_dim}, context.device.compute());
  norms_.push_back({NormKind::kRms, spec.qk_norm->key.eps, ones_, none_});
}

QkNorm::Saved QkNorm::forward(const QueryKeyValue& qkv) const {
  if (is_split_) return split_forward(qkv);
  const std::array heads = {qkv.query, qkv.key, qkv.value};
  Saved saved;
  for (size_t i = 0; i < norms_.size(); ++i) {
    saved.inputs[i] = as_rows(heads[i], norms_[i]);
    heads[i].copy_(kernels_.norm_forward(saved.inputs[i], norms_[i]).view_as(heads[i]));
  }
  return saved;
}

void QkNorm::backward(const QueryKeyValue& gradients, Saved saved) const {
  if (is_split_) {
    split_backward(gradients, std::move(saved));
    return;
  }
  const std::array heads = {gradients.query, gradients.key, gradients.value};
  for (size_t i = 0; i < norms_.size(); ++i) {
    const Tensor rows = as_rows(heads[i], norms_[i]);
    kernels_.norm_backward(rows, std::exchange(saved.inputs[i], {}), norms_[i], {});
    heads[i].copy_(rows.view_as(heads[i]));
  }
}

// Ranks that hold the same key-value head each add it, and each is counted.
void QkNorm::average_over_heads(const Tensor& sums) const {
  for (int i = 0; i < 2; ++i) sums[i].div_(norms_[i].weight.value.size(0) * group_.size());
  group_.all_reduce({sums}).wait();
}

QkNorm::Saved QkNorm::split_forward(const QueryKeyValue& qkv) const {
  const std::array<Tensor, 2> heads = {qkv.query, qkv.key};
  Saved saved{.scales = qkv.query.new_empty({2, qkv.query.size(0), 1}, at::kFloat)};
  for (int i = 0; i < 2; ++i) {
    saved.inputs[i] = as_rows(heads[i], norms_[i]);
    saved.scales[i].copy_(fp32_copy(heads[i]).square_().sum(1, true));
  }
  average_over_heads(saved.scales);
  for (int i = 0; i < 2; ++i) {
    const Tensor scale = saved.scales[i].add_(norms_[i].eps).rsqrt_();
    heads[i].copy_(fp32_copy(heads[i]).mul_(scale).mul_(norms_[i].weight.value));
  }
  return saved;
}

// With u = x * scale and g the gradient of u, that of x is scale * (g - u * mean(g * u)). A rank that shares
// its keys with others has only a term of their g. It takes an equal part of the mean, so the terms still add
// up.
void QkNorm::split_backward(const QueryKeyValue& gradients, Saved saved) const {
  const std::array<Tensor, 2> heads = {gradients.query, gradients.key};
  const auto unit = [&](int i) { return fp32_copy(saved.inputs[i]).mul_(saved.scales[i]); };
  const Tensor means = saved.scales.new_empty(saved.scales.sizes());
  for (int i = 0; i < 2; ++i) {
    const Weight& weight = norms_[i].weight;
    const Tensor products = unit(i).mul_(heads[i]);
    if (weight.gradient.defined()) weight.gradient.add_(products.sum(0));
    means[i].copy_(products.mul_(weight.value).sum(1, true));
  }
  average_over_heads(means);
  for (int i = 0; i < 2; ++i)
    heads[i].copy_(unit(i).mul_(-means[i]).addcmul_(heads[i], norms_[i].weight.value).mul_(saved.scales[i]));
}

}  // namespace keel
