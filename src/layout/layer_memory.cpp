#include "layout/layer_memory.h"

#include "base/units.h"

namespace keel {
namespace {

constexpr int64_t kFloat = 4;

// The bytes of a micro-batch's tensors on one rank.
struct Sizes {
  int64_t tokens;
  int64_t width;     // of a number
  int64_t full;      // [tokens, hidden]
  int64_t residual;  // this rank's rows of that
  int64_t gathered;  // `full` under sequence parallelism, else 0
  int64_t scaled;    // `residual` if a branch's gradient is a scaled copy, else 0

  bool on_accelerator;
  bool is_frozen;

  int64_t columns(int64_t count) const { return tokens * count * width; }
  // The CPU makes a bf16 product whole before it adds it to fp32 gradients.
  int64_t product(int64_t weights) const {
    return width == kFloat || on_accelerator || is_frozen ? 0 : weights * width;
  }

  // The norm of the residual stream, for all tokens. Leaves `full`.
  void normalize(MemoryChange& change) const {
    change.touch(residual + gathered);
    change.add(full);
  }
  // A product back to the hidden size, summed over the tensor group. Leaves `residual`.
  void reduce(MemoryChange& change) const {
    change.touch(residual + gathered);
    change.add(residual);
  }
  // The gradient of a branch, for all tokens. Returns what it leaves beside the gradient that came in.
  int64_t branch_gradient(MemoryChange& change) const {
    change.touch(scaled + gathered);
    change.add(std::max(scaled, gathered));
    return std::max(scaled, gathered);
  }
};

LayerMemory block_memory(const ModelSpec& spec, const RankShare& share, const Sizes& size,
                         Recompute recompute) {
  const int64_t query = size.columns(share.heads.count * spec.head_dim);
  const int64_t key = size.columns(share.kv_heads.count * spec.head_dim);
  const int64_t qkv = query + 2 * key;
  const int64_t projected = qkv + (spec.qk_norm ? query + key : 0);
  const int64_t attended = query + size.tokens * share.heads.count * kFloat;
  const int64_t active = size.columns(share.mlp.count);
  const int64_t wide = (spec.gated ? 2 : 1) * active;

  const auto widen = [&](MemoryChange& change, int64_t bytes) {
    size.normalize(change);
    change.add(bytes);
    change.add(-size.full);
  };
  const auto attend = [&](MemoryChange& change) {
    widen(change, projected);
    change.add(attended);
    size.reduce(change);
  };

  LayerMemory layer;
  MemoryChange& forward = layer.forward;
  attend(forward);
  widen(forward, wide);
  forward.add(active);
  size.reduce(forward);
  forward.add(-active);
  if (recompute != Recompute::kNone) forward.add(-projected - wide);
  if (recompute == Recompute::kFull) forward.add(-attended - size.residual);

  const auto weight_product = [&](int64_t columns) {
    return size.product(columns / size.columns(1) * spec.hidden_size);
  };
  const auto go_back = [&](MemoryChange& change, bool with_weights) {
    const auto start_branch = [&] {
      const int64_t copied = size.branch_gradient(change);
      if (with_weights) size.normalize(change);
      return copied;
    };
    const auto end_branch = [&](int64_t columns) {
      if (with_weights) {
        change.touch(size.full + weight_product(columns));
        change.add(-size.full);
      }
      size.reduce(change);
    };
    if (recompute == Recompute::kFull) attend(change);
    if (recompute != Recompute::kNone) widen(change, wide);
    const int64_t copied = start_branch();
    change.add(active);
    end_branch(wide);
    if (with_weights) change.add(-copied - active - wide - size.residual);
    if (recompute == Recompute::kSelective) widen(change, projected);
    start_branch();
    change.add(qkv);
    // Attention sums the gradients of keys and values for each query head, in fp32.
    change.touch(query + 2 * size.tokens * share.heads.count * round_up(spec.head_dim, 16) * kFloat);
    change.add(-projected);
    end_branch(qkv);
    if (copied > 0) change.add(-2 * size.residual);
  };
  go_back(layer.backward_input, false);
  go_back(layer.backward, true);
  layer.backward.net = -forward.net;

  MemoryChange& weights = layer.backward_weight;
  size.normalize(weights);
  weights.touch(weight_product(std::max(wide, qkv)));
  weights.net = -forward.net - layer.backward_input.net;
  return layer;
}

LayerMemory head_memory(const ModelSpec& spec, const Mesh& mesh, const RankShare& share, const Sizes& size,
                        bool picks_rows) {
  const int64_t chunk = std::min(size.tokens, head_chunk_tokens(spec, mesh, size.on_accelerator));
  LayerMemory layer;
  MemoryChange& forward = layer.forward;
  size.normalize(forward);
  if (picks_rows) forward.touch(size.full);
  forward.touch(chunk * share.vocabulary.count * size.width +
                std::max(chunk * spec.hidden_size * size.width,
                         size.product(share.vocabulary.count * spec.hidden_size)));
  forward.add(-size.full);
  size.reduce(forward);
  forward.add(-size.residual);
  return layer;
}

LayerMemory embedding_memory(const ModelSpec& spec, const Sizes& size) {
  LayerMemory layer;
  size.reduce(layer.forward);
  layer.backward_weight.touch(std::max(size.scaled, size.gathered) + size.tokens * spec.hidden_size * kFloat);
  layer.backward_weight.add(-size.residual);
  layer.backward = layer.backward_weight;
  return layer;
}

}  // namespace

ModelMemory model_memory(const ModelSpec& spec, const Mesh& mesh, const RankShare& share,
                         const Workload& workload) {
  const int64_t cuts = mesh.parallel().sequence ? mesh.size(Axis::kTensor) : 1;
  Sizes size{.tokens = round_up(workload.tokens, cuts), .width = precision_bytes(workload.precision)};
  size.on_accelerator = workload.on_accelerator;
  size.is_frozen = spec.adapter.has_value();
  size.full = size.columns(spec.hidden_size);
  size.residual = size.full / cuts;
  size.gathered = cuts > 1 ? size.full : 0;
  size.scaled = workload.has_dropout || spec.residual_scale != 1 ? size.residual : 0;
  const int64_t lists = 3 + (workload.has_dropout ? 1 : 0) + (workload.has_unlabelled_tokens ? 1 : 0);
  return {embedding_memory(spec, size), block_memory(spec, share, size, workload.recompute),
          head_memory(spec, mesh, share, size, workload.has_unlabelled_tokens), size.residual,
          size.tokens * (lists * 8 + (spec.rope ? spec.head_dim * kFloat : 0))};
}

}  // namespace keel
