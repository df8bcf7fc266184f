#include "engine/model/attention_branch.h"

namespace keel {

AttentionBranch::AttentionBranch(const LayerContext& context, int64_t block)
    : AttentionBranch(context, block, fmt::format("blocks.{}.", block)) {}

AttentionBranch::AttentionBranch(const LayerContext& context, int64_t block, const std::string& prefix)
    : spec_(context.spec),
      kernels_(context.kernels),
      block_(block),
      shape_{context.share.heads.count, context.share.kv_heads.count, spec_.head_dim,
             spec_.blocks[block].window, spec_.blocks[block].attention_scale},

      head_norms_{context.norm(prefix + "query_norm"), context.norm(prefix + "key_norm")},
      qkv_(context, prefix + "attention_norm", prefix + "qkv"),
      out_(context, prefix + "out", 2 * block + 1) {}

QueryKeyValue AttentionBranch::split(const Tensor& qkv) const {
  const int64_t key_size = shape_.kv_heads * shape_.head_dim;
  const std::vector<Tensor> parts =
      qkv.split_with_sizes({shape_.heads * shape_.head_dim, key_size, key_size}, 1);
  return {parts[0], parts[1], parts[2]};
}

void AttentionBranch::rotate(const Tensor& qkv, const MicroBatch& batch, bool backward) const {
  if (!spec_.rope) return;
  kernels_.rotate(qkv.narrow(1, 0, (shape_.heads + shape_.kv_heads) * shape_.head_dim), batch.rotation,
                  backward);
}

void AttentionBranch::project(const MicroBatch& batch, Kept& kept) const {
  kept.qkv = qkv_.forward(kept.x, batch);
  if (spec_.qk_norm) {
    const QueryKeyValue in = split(kept.qkv);
    for (int i = 0; const Tensor& heads : {in.query, in.key}) {
      kept.unnormed[i] = heads.clone(at::MemoryFormat::Contiguous).view({-1, shape_.head_dim});
      heads.copy_(kernels_.normalize(kept.unnormed[i], head_norms_[i]).view_as(heads));
      ++i;
    }
  }
  rotate(kept.qkv, batch, false);
}

QueryKeyValue AttentionBranch::extend_cache(const Tensor& qkv, KeyValueCache& cache) const {
  const Tensor fresh = qkv.slice(1, shape_.heads * shape_.head_dim);
  const int64_t tokens = cache.tokens + qkv.size(0);
  Tensor& stored = cache.blocks[block_];
  if (!stored.defined() || stored.size(0) < tokens) {
    const Tensor grown = qkv.new_empty({2 * tokens, fresh.size(1)});
    if (stored.defined()) grown.slice(0, 0, stored.size(0)).copy_(stored);
    stored = grown;
  }
  stored.slice(0, cache.tokens, tokens).copy_(fresh);
  const std::vector<Tensor> halves = stored.slice(0, 0, tokens).chunk(2, 1);
  return {split(qkv).query, halves[0], halves[1]};
}

Tensor AttentionBranch::forward(const Tensor& x, const MicroBatch& batch, Kept& kept, NextNorm* next) const {
  kept.x = x;
  project(batch, kept);
  const QueryKeyValue in = batch.cache == nullptr ? split(kept.qkv) : extend_cache(kept.qkv, *batch.cache);
  kept.attended = kernels_.attend(in, batch.offsets, shape_);
  return out_.forward(kept.attended.out, x, batch, next);
}

Tensor AttentionBranch::backward(const Tensor& gradient, const MicroBatch& batch, Kept& kept,
                                 bool with_weights) const {
  if (!kept.qkv.defined()) project(batch, kept);
  kept.out_gradient = out_.product_gradient(gradient, batch);
  Arriving normed = with_weights ? qkv_.product_input(kept.x) : Arriving();
  kept.qkv_gradient = kept.qkv.new_empty(kept.qkv.sizes());
  const QueryKeyValue gradients = split(kept.qkv_gradient);
  kernels_.attend_backward(out_.backward_input(kept.out_gradient, batch), split(kept.qkv), kept.attended,
                           batch.offsets, shape_, gradients);
  kept.qkv.reset();

  rotate(kept.qkv_gradient, batch, true);
  if (spec_.qk_norm) {
    for (int i = 0; const Tensor& heads : {gradients.query, gradients.key}) {
      const Tensor rows = heads.clone(at::MemoryFormat::Contiguous);
      kernels_.normalize_backward(rows.view({-1, shape_.head_dim}), kept.unnormed[i], head_norms_[i], {});
      heads.copy_(rows);
      kept.unnormed[i++].reset();
    }
  }
  return qkv_.backward_input(kept.qkv_gradient, kept.x, gradient, batch, [&] {
    if (with_weights) backward_weight(batch, kept, std::move(normed));
  });
}

void AttentionBranch::backward_weight(const MicroBatch& batch, const Kept& kept) const {
  backward_weight(batch, kept, qkv_.product_input(kept.x));
}

void AttentionBranch::backward_weight(const MicroBatch& batch, const Kept& kept, Arriving normed) const {
  out_.backward_weight(kept.out_gradient, kept.attended.out, batch);
  qkv_.backward_weight(kept.qkv_gradient, std::move(normed), batch);
}

}  // namespace keel
