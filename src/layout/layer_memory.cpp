#include "layout/layer_memory.h"

#include <ranges>
#include <set>

#include "base/units.h"
#include "layout/context_split.h"
#include "layout/rank_share.h"

namespace keel {
namespace {

constexpr int64_t kFloat = 4;

// The bytes of a micro-batch's tensors on one rank.
struct Sizes {
  const StepShape& workload;
  int64_t tokens;
  int64_t width;     // of a number
  int64_t full;      // [tokens, hidden]
  int64_t residual;  // this rank's rows of that
  int64_t gathered;  // `full` under sequence parallelism, else 0
  int64_t context;

  // The most keys that a context rank fetches. Its two chunks of a long document each bring their own.
  int64_t keys(int64_t window) const {
    const int64_t all = tokens * context + tokens / 2;
    return window == 0 ? all : std::min(all, tokens + 2 * kShortDocumentsInShare * context * window);
  }
  int64_t of(Footprint footprint) const { return tokens * footprint.bytes(width); }
  // All tokens of the residual stream, or with `is_copy` of something made from it. Returns what it leaves.
  int64_t gather(MemoryChange& change, bool is_copy) const {
    const int64_t copy = is_copy ? residual : 0;
    change.touch(copy + gathered);
    change.add(std::max(copy, gathered));
    return std::max(copy, gathered);
  }
  // A product back to the hidden size, summed over the tensor group. Leaves `residual`.
  void reduce(MemoryChange& change) const {
    change.touch(residual + gathered);
    change.add(residual);
  }
};

class BranchMemory {
 public:
  BranchMemory(const BranchSpec& branch, SublayerCost cost, const Sizes& size)
      : branch_(branch), cost_(std::move(cost)), size_(size) {}

  bool needs_whole_forward() const { return branch_.needs_whole_forward(cost_); }
  // What a forward pass leaves beside its result.
  int64_t projected() const { return size_.of(cost_.projected); }
  int64_t kept() const { return size_.of(cost_.kept) + output(); }
  // Whether the backward pass keeps a gradient of its own in place of the one that it was given.
  bool replaces_gradient() const { return scales_gradient() || size_.gathered > 0; }

  void project(MemoryChange& change, bool is_first = false) const {
    const int64_t input = size_.gather(change, branch_.pre_norm.has_value());
    change.add(projected() + (is_first ? size_.of(cost_.decided) : 0));
    change.touch(size_.of(cost_.project_scratch));
    change.add(-input);
  }

  void forward(MemoryChange& change, bool is_first = false) const {
    project(change, is_first);
    change.touch(context_scratch().forward);
    change.add(size_.of(cost_.kept));
    change.touch(size_.of(cost_.forward_scratch) + size_.full + portable_scratch());
    size_.reduce(change);
    change.add(output());
  }

  // Leaves the input's gradient. Returns what stays for backward_weight, of the forward pass's too.
  int64_t backward(MemoryChange& change, bool with_weights) const {
    const int64_t gradient = size_.gather(change, scales_gradient());
    change.add(-output());
    const int64_t input = with_weights ? size_.gather(change, branch_.pre_norm.has_value()) : 0;
    change.touch(size_.of(cost_.backward_kept + cost_.backward_scratch) + portable_scratch() +
                 context_scratch().backward + replay_scratch());
    change.add(size_.of(cost_.backward_kept) - size_.of(cost_.backward_freed));
    change.touch(size_.full + (with_weights ? size_.of(cost_.weight_scratch) : 0));
    change.add(-input);
    size_.reduce(change);
    return gradient + size_.of(cost_.decided) + projected() + size_.of(cost_.kept) +
           size_.of(cost_.backward_kept) - size_.of(cost_.backward_freed);
  }

  void backward_weight(MemoryChange& change) const {
    const int64_t input = size_.gather(change, branch_.pre_norm.has_value());
    change.touch(size_.of(cost_.weight_scratch));
    change.add(-input);
  }

 private:
  // What the norm after the sublayer took.
  int64_t output() const { return branch_.post_norm ? size_.residual : 0; }
  int64_t portable_scratch() const {
    return size_.workload.on_accelerator ? of_own_heads(size_.of(cost_.portable_scratch)) : 0;
  }
  // When a step is repeated deterministically, flash attention keeps the queries' gradient once for each
  // multiprocessor.
  int64_t replay_scratch() const {
    constexpr int64_t kMultiprocessors = 148;
    if (!size_.workload.on_accelerator || !cost_.attention) return 0;
    return size_.of({.floats = (kMultiprocessors + cost_.attention->heads) * cost_.attention->head_dim});
  }
  // A context rank takes all tokens of some of the delta rule's heads, which may be more than its even share.
  int64_t of_own_heads(int64_t bytes) const {
    const int64_t heads = cost_.delta_rule ? cost_.delta_rule->key_heads : size_.context;
    return bytes * round_up(heads, size_.context) / heads;
  }
  struct PassBytes {
    int64_t forward = 0, backward = 0;
  };
  // What it holds of the other context ranks' tokens.
  PassBytes context_scratch() const {
    if (size_.context > 1 && cost_.attention) {
      const AttentionShape& shape = *cost_.attention;
      const int64_t keys = size_.keys(shape.window);
      const int64_t key_bytes = 2 * shape.kv_heads * shape.head_dim * size_.width;
      const int64_t workspace = 2 * shape.heads * round_up(shape.head_dim, 16) * kFloat;
      return {(size_.tokens + 2 * keys) * key_bytes,
              2 * keys * key_bytes + (keys - size_.tokens) * workspace};
    }
    if (size_.context == 1 || !cost_.delta_rule) return {};
    const DeltaRuleShape& shape = *cost_.delta_rule;
    const int64_t output = size_.of({shape.value_heads * shape.value_dim});
    const int64_t inputs = output + size_.of({2 * shape.key_heads * shape.key_dim, 2 * shape.value_heads});
    return {of_own_heads(inputs + output), of_own_heads(2 * inputs + output)};
  }
  bool scales_gradient() const {
    return size_.workload.has_dropout || branch_.scale != 1 || branch_.post_norm;
  }

  const BranchSpec& branch_;
  SublayerCost cost_;
  const Sizes& size_;
};

LayerMemory block_memory(const BlockSpec& block, int64_t hidden_size, const TensorRank& rank,
                         const Sizes& size) {
  std::vector<BranchMemory> branches;
  for (const BranchSpec* branch : block.branches())
    branches.emplace_back(*branch, branch->cost(hidden_size, rank), size);
  const BranchMemory& last = branches.back();
  const Recompute recompute = size.workload.recompute;
  const bool is_parallel = block.residual == Residual::kParallel;
  // A branch's result, as far as the next one keeps it as its input.
  const int64_t hidden = is_parallel ? 0 : size.residual;

  LayerMemory layer;
  MemoryChange& forward = layer.forward;
  for (const BranchMemory& branch : branches) {
    branch.forward(forward, /*is_first=*/true);
    if (&branch != branches.data()) forward.add(hidden - size.residual);
  }
  for (const BranchMemory& branch : branches) {
    if (recompute != Recompute::kNone) forward.add(-branch.projected());
    if (recompute == Recompute::kFull) forward.add(-branch.kept() - (&branch == &last ? 0 : hidden));
  }

  const auto backward = [&](MemoryChange& change, bool with_weights) {
    for (const BranchMemory& branch : branches) {
      if (recompute != Recompute::kFull) break;
      if (&branch == &last && !last.needs_whole_forward()) {
        last.project(change);
      } else {
        branch.forward(change);
        change.add((&branch == &last ? 0 : hidden) - size.residual);
      }
    }
    // A gradient is freed once its branches are done with it, unless one keeps it for backward_weight.
    bool keeps_first = false;
    for (const BranchMemory& branch : branches | std::views::reverse) {
      if (recompute == Recompute::kSelective) branch.project(change);
      const int64_t waiting = branch.backward(change, with_weights);
      if (with_weights) change.add(-waiting - hidden);
      const bool keeps = !branch.replaces_gradient();
      if (is_parallel || &branch == &last) keeps_first |= keeps;
      if (&branch != &last && (is_parallel || with_weights || !keeps)) change.add(-size.residual);
    }
    if (!keeps_first) change.add(-size.residual);
  };
  backward(layer.backward_input, false);
  backward(layer.backward, true);
  layer.backward.net = -forward.net;

  for (const BranchMemory& branch : branches) branch.backward_weight(layer.backward_weight);
  layer.backward_weight.net = -forward.net - layer.backward_input.net;
  return layer;
}

LayerMemory head_memory(const ModelSpec& spec, const Mesh& mesh, const Sizes& size) {
  const int64_t chunk = std::min(size.tokens, head_chunk_tokens(spec, mesh, size.workload.on_accelerator));
  const int64_t logits = round_up(tensor_rank(mesh).share(spec.vocabulary()).count, kVocabularyAlignment);
  LayerMemory layer;
  MemoryChange& forward = layer.forward;
  size.gather(forward, true);
  if (size.workload.has_unlabelled_tokens) forward.touch(size.full);
  forward.touch(chunk * (logits + spec.hidden_size) * size.width);
  forward.add(-size.full);
  size.reduce(forward);
  forward.add(-size.residual);
  return layer;
}

LayerMemory embedding_memory(const ModelSpec& spec, const Sizes& size) {
  LayerMemory layer;
  size.reduce(layer.forward);
  if (spec.per_layer_embedding) {
    // It keeps its result, and both passes hold up to three tensors as wide as the per-layer embeddings.
    const int64_t scratch = size.of({3 * spec.per_layer_width()}) + size.gathered;
    layer.forward.touch(scratch);
    layer.forward.add(size.residual);
    layer.backward_weight.touch(scratch + size.full);
    layer.backward_weight.add(-size.residual);
  }
  const int64_t copy =
      size.gather(layer.backward_weight, size.workload.has_dropout || spec.embedding_scale != 1);
  layer.backward_weight.touch(size.tokens * spec.hidden_size * kFloat);
  layer.backward_weight.add(-copy - size.residual);
  layer.backward = layer.backward_weight;
  return layer;
}

}  // namespace

int64_t head_chunk_tokens(const ModelSpec& spec, const Mesh& mesh, bool on_accelerator) {
  // Each chunk passes over the head's weights and gradients, so it must not be too short. An accelerator does
  // far more arithmetic in the time of that pass.
  constexpr int64_t kLogits = int64_t{1} << 25;
  constexpr int64_t kLongest = 4096;
  if (on_accelerator) return kLongest;
  return std::clamp<int64_t>(kLogits / ceil_div(spec.vocab_size, mesh.size(Axis::kTensor)) / 256 * 256, 512,
                             kLongest);
}

ActivationMemory activation_memory(const ModelSpec& spec, const LayerKinds& kinds, const Mesh& mesh,
                                   const StepShape& workload) {
  const int64_t cuts = mesh.layout().sequence ? mesh.size(Axis::kTensor) : 1;
  const int64_t tokens = round_up(ceil_div(workload.tokens, mesh.size(Axis::kContext)), cuts);
  const int64_t width = precision_bytes(workload.precision);
  const int64_t full = tokens * spec.hidden_size * width;
  const Sizes size{
      workload, tokens, width, full, full / cuts, cuts > 1 ? full : 0, mesh.size(Axis::kContext)};

  ActivationMemory memory{.layers = {embedding_memory(spec, size)}, .message_bytes = size.residual};
  int64_t side_stream = spec.per_layer_width();
  std::set<int64_t> windows;
  for (int kind = 1; kind < kinds.head(); ++kind) {
    const BlockSpec& block = spec.blocks[kinds.first_layers[kind] - 1];
    memory.layers.push_back(block_memory(block, spec.hidden_size, tensor_rank(mesh), size));
    const SublayerCost mixer = block.mixer.cost(spec.hidden_size, tensor_rank(mesh));
    side_stream += kinds.counts[kind] * mixer.side_stream;
    if (size.context > 1) windows.insert(mixer.attention ? mixer.attention->window : 0);
  }
  memory.layers.push_back(head_memory(spec, mesh, size));
  const int64_t lists = (spec.experts() != nullptr ? 4 : 3) + (workload.has_dropout ? 1 : 0) +
                        (workload.has_unlabelled_tokens ? 1 : 0);
  // The side stream has a gradient, and in a pipeline one of the two may be in a message as well.
  memory.micro_batch_bytes = tokens * lists * 8 + size.of({side_stream}) * (mesh.stages() > 1 ? 3 : 2);
  // The rows that are sent and received, and the places of each row's copies.
  for (const int64_t window : windows) memory.micro_batch_bytes += 4 * size.keys(window) * 8;
  for (const RopeSpec& rope : spec.ropes)
    memory.micro_batch_bytes += tokens * 2 * std::ssize(rope.frequencies) * kFloat;
  return memory;
}

}  // namespace keel
