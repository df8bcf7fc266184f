#include "plan/framework_rules.h"

#include <algorithm>

#include "base/units.h"
#include "layout/rank_share.h"

namespace keel {
namespace {

// Where the blocks do not divide among the ranks, the embedding and the head each stand for one.
int64_t staged_layers(int64_t blocks, int64_t ranks) { return blocks % ranks == 0 ? blocks : blocks + 2; }

const char* broken_count_rule(Pipeliner pipeliner, int64_t ranks, int64_t chunks, int64_t micro_batches) {
  if (pipeliner == Pipeliner::kNanotron)
    return micro_batches < ranks - 1 ? "needs a micro-batch for each pipeline rank but one" : nullptr;
  if (pipeliner != Pipeliner::kTorch) {
    return chunks > 1 && micro_batches % ranks != 0
               ? "interleaves only where the pipeline degree divides the count of micro-batches"
               : nullptr;
  }
  if (micro_batches < ranks) return "needs a micro-batch for each pipeline rank";
  return chunks > 1 && micro_batches % (micro_batches / ranks) != 0
             ? "interleaves only where the micro-batches make equal rounds"
             : nullptr;
}

}  // namespace

const char* broken_tensor_rule(const Framework& framework, const ModelSpec& spec, int64_t tensor) {
  if (framework.is_keel() || tensor == 1) return nullptr;
  if (framework.pipeliner == Pipeliner::kNone) return "has no tensor parallelism";
  const ShardedSizes sizes = sharded_sizes(spec);
  const auto is_uneven = [&](int64_t size) { return size % tensor != 0; };
  if (std::ranges::any_of(sizes.kv_heads, is_uneven))
    return "needs a tensor degree that divides the key-value heads";
  return std::ranges::any_of(sizes.features, is_uneven) ? "needs a tensor degree that divides the MLP's width"
                                                        : nullptr;
}

const char* broken_degree_rule(const Framework& framework, const ModelSpec& spec, int64_t global_batch,
                               const Strategy& layout) {
  if (framework.is_keel()) return nullptr;
  const int64_t blocks = std::ssize(spec.blocks);
  if (layout.expert > 1 && framework.pipeliner == Pipeliner::kNone) return "has no expert parallelism";
  if (layout.context > 1 && framework.pipeliner != Pipeliner::kMegatron &&
      framework.pipeliner != Pipeliner::kTorch)
    return "is planned without context parallelism";
  if (layout.data_shards() < layout.data) return "is planned with ZeRO over all data ranks";
  if (layout.pipeline > 1) {
    if (framework.pipeliner == Pipeliner::kNone) return "has no pipeline parallelism";
    if (layout.pipeline > blocks) return "needs a block for each pipeline rank";
    if (framework.pipeliner == Pipeliner::kTorch && spec.tied)
      return "cannot pipeline a model whose head is tied to its embedding";
    if (framework.pipeliner == Pipeliner::kEarlyMegatron && blocks % layout.pipeline != 0)
      return "needs a pipeline degree that divides the blocks";
    const bool cuts_anywhere =
        framework.pipeliner == Pipeliner::kTorch || framework.pipeliner == Pipeliner::kNanotron;
    if (!cuts_anywhere && staged_layers(blocks, layout.pipeline) % layout.pipeline != 0)
      return "needs a pipeline degree that divides the blocks, alone or with the embedding and the head";
  }
  if (global_batch % layout.data != 0) return "needs a data degree that divides the global batch";
  return broken_count_rule(framework.pipeliner, layout.pipeline, 1, global_batch / layout.data);
}

const char* broken_chunk_rule(const Framework& framework, int64_t blocks, const Strategy& layout) {
  if (framework.is_keel() || layout.schedule == Schedule::kOneFOneB) return nullptr;
  if (layout.schedule == Schedule::kZeroBubble) return "is planned without the zero-bubble schedule";
  if (!framework.interleaves()) return "has no interleaved schedule";
  if (framework.pipeliner == Pipeliner::kEarlyMegatron && layout.pipeline == 2)
    return "interleaves only pipelines of more than two ranks";
  return ceil_div(staged_layers(blocks, layout.pipeline), layout.pipeline) % layout.chunks != 0
             ? "needs chunks that divide a pipeline rank's layers"
             : nullptr;
}

const char* broken_choice_rule(const Framework& framework, const TrainingJob& job, const Strategy& layout) {
  if (framework.is_keel()) return nullptr;
  if (job.global_batch % (layout.data * layout.micro_batch) != 0)
    return "needs a micro-batch that divides a data rank's sequences";
  if (!framework.accumulates && layout.micro_batches(job) > 1)
    return "takes all of a rank's sequences as one micro-batch";
  if (layout.context > 1 && job.seq_len % (2 * layout.context) != 0)
    return "has context parallelism only where twice its degree divides the sequence's length";
  if (layout.sequence && job.seq_len / layout.context % layout.tensor != 0)
    return "has sequence parallelism only where the tensor degree divides the sequence's length";
  if (layout.recompute == Recompute::kSelective && !framework.recomputes_selectively)
    return "recomputes whole blocks or nothing";
  if (layout.replicas() > 1 && std::ranges::count(framework.zero_stages, layout.zero) == 0)
    return "has no such ZeRO stage";
  if (layout.pipeline == 1) return nullptr;
  if (layout.zero >= kShardsGradients && !framework.shards_everything)
    return "has ZeRO 2 and 3 only without a pipeline";
  if (const char* rule = broken_chunk_rule(framework, job.shape.blocks, layout)) return rule;
  return broken_count_rule(framework.pipeliner, layout.pipeline, layout.chunks, layout.micro_batches(job));
}

}  // namespace keel
