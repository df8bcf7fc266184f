#include "plan/cost/peak_memory.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "supervise/launch/model_checks.h"

namespace keel {
namespace {

constexpr double kFloat = 4;
// A data sheet's memory is a little more than a program finds free.
constexpr double kFreeShare = 0.98;

ModelSpec with_one_block(ModelSpec spec) {
  spec.blocks.resize(1);
  return spec;
}

ParallelRecipe without_pipeline(Layout layout) {
  layout.pipeline = 1;
  return layout.parallel();
}

// What a block keeps for its backward pass, in bytes a token (after Korthikanti et al., arXiv 2205.05198).
struct Kept {
  double input;
  double all;
  double scores;
};

Kept kept_by_block(const Job& job, const Layout& layout) {
  const Shape& shape = job.shape;
  const double width = job.number_bytes();
  const double stream = static_cast<double>(shape.hidden) / (layout.sequence ? layout.tensor : 1);
  const double heads = ceil_div(shape.heads, layout.tensor);
  const double attention = 2 * (heads + ceil_div(shape.kv_heads, layout.tensor)) * shape.head_dim;
  const double mlp = (shape.gated ? 3.0 : 2.0) * shape.mlp / layout.tensor;
  const double scores = job.flash ? 0 : heads * job.seq_len * (job.dropout ? 2 * width + 1 : width);
  return {stream * width, (4 * stream + attention + mlp) * width + (job.dropout ? 2 * stream : 0) + scores,
          scores};
}

PeakMemory foreign_rank(const Platform& platform, const Job& job, const Layout& layout,
                        const RankLoad& load) {
  const FrameworkTerms& software = platform.software;
  const Shape& shape = job.shape;
  const double width = job.number_bytes();
  const double parameters = load.parameters(shape.parameters) / layout.tensor;
  const auto held = [&](int64_t stage) {
    return layout.zero >= stage ? parameters / layout.replicas() : parameters;
  };
  PeakMemory memory{.runtime = software.base_gib * kGib, .pipeline_rank = load.rank};
  if (platform.framework.shards_everything) {
    // The fp32 shard is the master copy too.
    memory.weights = held(kShardsOptimizer) * kFloat * software.state_factor +
                     (layout.zero < kShardsValues || layout.pipeline > 1 ? parameters * width : 0);
    memory.gradients =
        (layout.pipeline > 1 ? parameters : held(kShardsGradients)) * kFloat * software.state_factor;
    memory.optimizer = held(kShardsOptimizer) * 2 * kFloat * software.state_factor;
  } else {
    memory.weights = held(kShardsValues) * width;
    memory.gradients = held(kShardsGradients) * ((job.numbers == Numbers::kFp16 ? 0 : kFloat) +
                                                 width * software.narrow_gradients + software.replica_bytes);
    memory.optimizer = held(kShardsOptimizer) * 3 * kFloat * software.state_factor;
  }
  if (layout.zero >= kShardsValues && layout.pipeline == 1) {
    memory.working = (2 * shape.parameters.block + shape.parameters.head) / layout.tensor * 2 * width;
  }

  const Kept kept = kept_by_block(job, layout);
  double each = kept.all;
  if (layout.recompute == Recompute::kFull) each = kept.input;
  if (layout.recompute == Recompute::kSelective) {
    each = platform.framework.selective == Selective::kScores ? kept.all - kept.scores
                                                              : (kept.all + kept.input) / 2;
  }
  const double tokens = layout.tokens(job);
  memory.activations =
      tokens * load.kept_blocks * each * (layout.recompute == Recompute::kFull ? 1 : software.kept_factor);
  memory.working += tokens * kept.all * software.working_factor;
  if (load.has_head) memory.working += tokens * shape.vocabulary / layout.tensor * software.kept_logit_bytes;
  return memory;
}

}  // namespace

std::vector<std::pair<const char*, double>> PeakMemory::parts() const {
  return {{"weights", weights},         {"gradients", gradients}, {"optimizer", optimizer},
          {"activations", activations}, {"working", working},     {"runtime", runtime}};
}

EngineMemory::EngineMemory(const ModelSpec& spec, const Job& job, const Layout& layout)
    : job_(job),
      one_block_(with_one_block(spec)),
      mesh_(without_pipeline(layout)),
      share_(one_block_, mesh_),
      is_pipelined_(layout.pipeline > 1) {
  const double width = job.number_bytes();
  const auto held_by = [&](int64_t layer) {
    Held held;
    for (const size_t index : share_.used_by[layer]) {
      const LocalParameter& parameter = share_.parameters[index];
      const double whole = parameter.padded_rows * parameter.columns;
      if (parameter.zero >= kShardsValues) held.whole_weights += whole * width;
      if (parameter.zero >= kShardsGradients && !parameter.frozen) held.whole_gradients += whole * kFloat;
      // A tied head has a copy of its own only on another rank.
      if (parameter.layer != layer && !is_pipelined_) continue;
      held.weights += parameter.held_size(kShardsValues) * width;
      held.gradients += parameter.held_size(kShardsGradients) * kFloat;
      held.optimizer += parameter.held_size(kShardsOptimizer) * (width == kFloat ? 2 : 3) * kFloat;
    }
    return held;
  };
  embedding_ = held_by(0);
  block_ = held_by(1);
  head_ = held_by(2);
}

ModelMemory EngineMemory::layers(const Platform& platform, const Layout& layout) const {
  const Precision precision = job_.numbers == Numbers::kFp32 ? Precision::kFp32 : Precision::kBf16;
  return model_memory(one_block_, mesh_, share_,
                      {precision, layout.recompute, layout.micro_batch * job_.seq_len, 1, job_.dropout, true,
                       !platform.is_cpu()});
}

PeakMemory EngineMemory::peak(const Platform& platform, const ModelMemory& layers,
                              const PipelineProfile& profile) const {
  const LayerMemory& block = layers.block;
  // By Moment::Work and Moment::Layer.
  const std::array<double, Moment::kWorks> passing = {
      static_cast<double>(block.forward.peak),
      static_cast<double>(block.backward_input.peak),
      block.backward_weight.peak + block_.whole_gradients,
      block.backward.peak + block_.whole_gradients,
      layers.head.forward.peak + head_.whole_weights + head_.whole_gradients,
      layers.embedding.backward_weight.peak + embedding_.whole_gradients,
      layers.embedding.forward.peak + embedding_.whole_weights,
      block.forward.peak + head_.whole_weights};
  const std::array<double, Moment::kLayers> sending = {0, embedding_.whole_gradients, block_.whole_gradients,
                                                       head_.whole_gradients};

  PeakMemory fullest;
  for (const Moment& moment : profile.moments) {
    const RankLoad& load = moment.load;
    const auto held = [&](double Held::* what) {
      return load.blocks * block_.*what + (load.has_embedding ? embedding_.*what : 0) +
             (load.has_head ? head_.*what : 0);
    };
    const PeakMemory memory{
        .weights = held(&Held::weights),
        .gradients = held(&Held::gradients),
        .optimizer = held(&Held::optimizer),
        .activations = static_cast<double>(load.kept_blocks + load.deferred_blocks) * block.forward.net +
                       static_cast<double>(load.deferred_blocks) * block.backward_input.net +
                       static_cast<double>(load.passes) * layers.micro_batch_bytes,
        .working = passing[moment.work] + sending[moment.sending] +
                   moment.gathered_blocks * block_.whole_weights +
                   static_cast<double>(load.messages * layers.message_bytes),
        .pipeline_rank = load.rank};
    if (memory.total() > fullest.total()) fullest = memory;
  }
  fullest.runtime = overhead_bytes({.is_cpu = platform.is_cpu()}, std::min(fullest.total(), 1e18));
  return fullest;
}

PeakMemory foreign_memory(const Platform& platform, const Job& job, const Layout& layout,
                          const PipelineProfile& profile) {
  PeakMemory fullest;
  for (const RankLoad& load : profile.loads) {
    const PeakMemory memory = foreign_rank(platform, job, layout, load);
    if (memory.total() > fullest.total()) fullest = memory;
  }
  return fullest;
}

double logged_bytes(const Platform& platform, const Job& job, const Layout& layout,
                    const PipelineProfile& profile) {
  const PeakMemory memory = platform.framework.logs_first_rank
                                ? foreign_rank(platform, job, layout, profile.loads.front())
                                : foreign_memory(platform, job, layout, profile);
  const double streams =
      layout.sequence ? std::pow(std::log2(layout.tensor), 2) * platform.software.cached_streams : 0;
  const double cache = (platform.software.cached_factor - 1) * (memory.activations + memory.working) +
                       streams * layout.tokens(job) * job.shape.hidden * job.number_bytes();
  // An allocator gives its cache back before it fails.
  return std::min(memory.total() + cache, std::max(memory.total(), usable_bytes(platform)));
}

double usable_bytes(const Platform& platform) {
  if (!platform.framework.is_keel()) return platform.memory_bytes() * platform.software.usable;
  return platform.memory_bytes() * (platform.is_measured() ? 1 : kFreeShare);
}

}  // namespace keel
