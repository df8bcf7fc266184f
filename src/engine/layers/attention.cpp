// out(attention(rope(query(x)), rope(key(x)), value(x))), on this tensor rank's heads.
#include "engine/layers/qk_norm.h"
#include "engine/layers/sublayer.h"

namespace keel {
namespace {

class Attention : public Sublayer {
 public:
  Attention(const AttentionSpec& spec, const LayerContext& context, int64_t block)
      : spec_(spec),
        kernels_(context.kernels),
        block_(block),
        shape_(spec.shape(tensor_rank(context.groups.mesh))),
        qkv_(context, block_prefix(block) + "qkv"),
        out_(context, block_prefix(block) + "out") {
    if (spec.qk_norm) qk_norm_.emplace(spec, context, block_prefix(block));
  }

  void project(const Tensor& input, const MicroBatch& batch, SublayerSaved& saved) const override {
    Projected& projected = saved.projected.emplace<Projected>(Projected{qkv_.forward(input, batch)});
    if (qk_norm_) projected.before_norm = qk_norm_->forward(split(projected.qkv));
    rope(projected.qkv, batch, false);
  }

  Tensor forward(const MicroBatch& batch, SublayerSaved& saved) const override {
    const Tensor& qkv = std::any_cast<Projected&>(saved.projected).qkv;
    const QueryKeyValue in = batch.cache == nullptr ? split(qkv) : extend_cache(qkv, *batch.cache);
    const Kept& kept =
        saved.kept.emplace<Kept>(Kept{kernels_.scaled_dot_product_attention(in, batch.offsets, shape_)});
    return out_.forward(kept.output.out, batch);
  }

  Tensor backward_input(const Tensor& gradient, const MicroBatch& batch,
                        SublayerSaved& saved) const override {
    auto projected = std::any_cast<Projected>(std::exchange(saved.projected, {}));
    auto& kept = std::any_cast<Kept&>(saved.kept);
    kept.qkv_gradient = projected.qkv.new_empty(projected.qkv.sizes());
    const QueryKeyValue gradients = split(kept.qkv_gradient);
    kernels_.scaled_dot_product_attention_backward(out_.backward_input(gradient, batch), split(projected.qkv),
                                                   kept.output, batch.offsets, shape_, gradients);
    projected.qkv.reset();
    rope(kept.qkv_gradient, batch, true);
    if (qk_norm_) qk_norm_->backward(gradients, std::move(projected.before_norm));
    return qkv_.backward_input(kept.qkv_gradient, batch);
  }

  void backward_weight(const Tensor& gradient, AsyncTensor input, const MicroBatch& batch,
                       const SublayerSaved& saved) const override {
    const auto& kept = std::any_cast<const Kept&>(saved.kept);
    out_.backward_weight(gradient, kept.output.out, batch);
    qkv_.backward_weight(kept.qkv_gradient, input.wait(), batch);
  }

  bool trains_input_projection() const override { return qkv_.trains(); }

 private:
  struct Projected {
    Tensor qkv;  // as attention takes it
    QkNorm::Saved before_norm;
  };

  struct Kept {
    AttentionOutput output;
    Tensor qkv_gradient;
  };

  QueryKeyValue split(const Tensor& qkv) const {
    const int64_t key_size = shape_.kv_heads * shape_.head_dim;
    const std::vector<Tensor> parts =
        qkv.split_with_sizes({shape_.heads * shape_.head_dim, key_size, key_size}, 1);
    return {parts[0], parts[1], parts[2]};
  }

  void rope(const Tensor& qkv, const MicroBatch& batch, bool backward) const {
    if (!spec_.rope) return;
    const Tensor queries_and_keys = qkv.narrow(1, 0, (shape_.heads + shape_.kv_heads) * shape_.head_dim);
    kernels_.rope(queries_and_keys, batch.rope_tables[*spec_.rope], shape_.head_dim, backward);
  }

  QueryKeyValue extend_cache(const Tensor& qkv, KeyValueCache& cache) const {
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

  const AttentionSpec& spec_;
  const Kernels& kernels_;
  int64_t block_;
  AttentionShape shape_;
  ColumnParallelLinear qkv_;
  std::optional<QkNorm> qk_norm_;
  RowParallelLinear out_;
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(const AttentionSpec& spec, const LayerContext& context,
                                        int64_t block) {
  return std::make_unique<Attention>(spec, context, block);
}

}  // namespace keel
