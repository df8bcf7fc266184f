#include "plan/advice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/suggest.h"
#include "base/units.h"
#include "plan/framework_rules.h"

namespace keel {
namespace {

// Whether the layouts that take least memory fit, which is quicker to find than all layouts.
bool some_layout_fits(const Platform& platform, PlanRequest request) {
  FixedChoices& fixed = request.fixed;
  if (platform.framework.accumulates) fixed.micro_batch = fixed.micro_batch.value_or(1);
  fixed.recompute = fixed.recompute.value_or(Recompute::kFull);
  fixed.chunks = fixed.chunks.value_or(1);
  return !fitting(rank_layouts(platform, request)).empty();
}

// The changes to one part of the request that let a layout fit.
std::vector<std::string> cures(const Platform& platform, const PlanRequest& request) {
  std::vector<std::string> cures;
  PlanRequest freed = request;
  freed.fixed = {};
  if (request.fixed != freed.fixed && some_layout_fits(platform, freed)) {
    const std::vector<Candidate> ranked = rank_layouts(platform, freed);
    cures.push_back("leave the layout to the planner, which finds " + ranked.front().layout.describe());
  }
  const int64_t node = platform.cluster.devices_per_node;
  // Whole nodes, in steps that grow with their count.
  const auto more = [&](int64_t devices) -> int64_t {
    return round_up(devices + 1, devices < node ? 1 : node * std::bit_ceil<uint64_t>(devices / node / 8 + 1));
  };
  PlanRequest changed = request;
  while (can_plan_for(platform.cluster, changed.devices = more(changed.devices))) {
    if (!some_layout_fits(platform, changed)) continue;
    cures.push_back(fmt::format("use {} devices", format_count(changed.devices)));
    break;
  }
  changed = request;
  for (changed.seq_len /= 2; changed.seq_len >= 128; changed.seq_len /= 2) {
    if (!some_layout_fits(platform, changed)) continue;
    cures.push_back(fmt::format("shorten sequences to {} tokens", format_count(changed.seq_len)));
    break;
  }
  changed = request;
  changed.global_batch = request.devices;
  if (request.global_batch < request.devices && some_layout_fits(platform, changed)) {
    cures.push_back(fmt::format("raise the global batch to {}, so that more ranks can share the state",
                                format_count(changed.global_batch)));
  }
  if (cures.empty()) cures.emplace_back("use a smaller model, or a cluster with more memory");
  return cures;
}

[[noreturn]] void refuse_tensor_degree(const Platform& platform, const PlanRequest& request) {
  const ModelSpec& spec = request.spec;
  const int64_t tensor = *request.fixed.tensor;
  const std::vector<int64_t> tensors = allowed_tensor_degrees(platform, request);
  if (const char* rule = broken_tensor_rule(platform.framework, spec, tensor)) {
    refuse("--tensor {}: {} {}; use one of {}", tensor, platform.framework.name, rule,
           fmt::join(tensors, ", "));
  }
  const ShardedSizes sizes = sharded_sizes(spec);
  refuse(
      "a tensor degree of {} cannot split {} attention heads and {} key-value heads within {} devices "
      "of a node; use one of {}",
      tensor, fmt::join(sizes.heads, " or "), fmt::join(sizes.kv_heads, " or "),
      std::min(request.devices, platform.cluster.devices_per_node), fmt::join(tensors, ", "));
}

// The changes to one part of the request after which some degrees are valid.
std::vector<std::string> degree_cures(const Platform& platform, const PlanRequest& request) {
  const int64_t longest = std::ssize(request.spec.blocks) + 2;
  std::vector<std::string> cures;
  for (const int64_t direction : {-1, 1}) {
    PlanRequest changed = request;
    changed.devices =
        std::min(request.devices, request.global_batch * allowed_tensor_degrees(platform, request).back() *
                                          request.most_context() * longest +
                                      1);
    for (int tries = 0; tries < 1 << 14 && can_plan_for(platform.cluster, changed.devices += direction);
         ++tries) {
      if (valid_degrees(platform, changed).empty()) continue;
      cures.push_back(fmt::format("use {} devices", format_count(changed.devices)));
      break;
    }
  }
  // A sequence a device is enough for any degrees.
  PlanRequest changed = request;
  changed.global_batch = request.devices;
  std::optional<int64_t> least;
  for (const Strategy& layout : valid_degrees(platform, changed)) {
    int64_t batch = round_up(request.global_batch, layout.data);
    while (broken_degree_rule(platform.framework, request.spec, batch, layout) != nullptr)
      batch += layout.data;
    least = std::min(batch, least.value_or(batch));
  }
  if (least) cures.push_back(fmt::format("raise the global batch to {}", format_count(*least)));
  const FixedChoices& fixed = request.fixed;
  if (fixed.tensor || fixed.context || fixed.pipeline || fixed.data || fixed.shard)
    cures.emplace_back("leave the degrees to the planner");
  return cures;
}

[[noreturn]] void refuse_degrees(const Platform& platform, const PlanRequest& request) {
  const FixedChoices& fixed = request.fixed;
  const int64_t longest = std::ssize(request.spec.blocks) + 2;
  if (fixed.tensor && std::ranges::count(allowed_tensor_degrees(platform, request), *fixed.tensor) == 0)
    refuse_tensor_degree(platform, request);
  if (fixed.expert > 1) {
    const ExpertsSpec* experts = request.spec.experts();
    if (experts == nullptr)
      refuse("an expert degree of {} was asked for, but this {} has no experts; leave it out", *fixed.expert,
             request.spec.family);
    PlanRequest open = request;
    open.fixed.expert.reset();
    if (valid_degrees(platform, request).empty() && !valid_degrees(platform, open).empty()) {
      refuse(
          "an expert degree of {} must divide the data degree, and be at most the model's {} experts; leave "
          "it to the planner",
          *fixed.expert, experts->count);
    }
  }
  if (request.devices % fixed.context.value_or(1) != 0) {
    refuse(
        "a context degree of {} does not divide the {} devices; use one that does, or leave it to the "
        "planner",
        *fixed.context, format_count(request.devices));
  }
  if (fixed.shard && valid_degrees(platform, request).empty()) {
    PlanRequest open = request;
    open.fixed.shard.reset();
    std::set<int64_t> degrees;
    for (const Strategy& layout : valid_degrees(platform, open)) degrees.insert(layout.data);
    if (!degrees.empty() && platform.framework.is_keel()) {
      refuse(
          "a shard degree of {} must divide the data degree, which can be {}; use one that does, or leave it "
          "to the planner",
          *fixed.shard, fmt::join(degrees, ", "));
    }
  }
  if (fixed.pipeline.value_or(1) * fixed.chunks.value_or(1) > longest) {
    refuse(
        "{} pipeline stages are more than the model's {} layers, counting its embedding and head; lower the "
        "pipeline degree or the chunks",
        fixed.pipeline.value_or(1) * fixed.chunks.value_or(1), longest);
  }
  const bool has_degrees = !valid_degrees(platform, request).empty();
  if (const std::set<std::string_view> rules = broken_rules(platform, request); !rules.empty()) {
    refuse(
        "{} can run no such layout of {} blocks on {} devices with a global batch of {}:\n  - it {}\nTo get "
        "one, {}",
        platform.framework.name, request.spec.blocks.size(), format_count(request.devices),
        format_count(request.global_batch), fmt::join(rules, "\n  - it "),
        has_degrees ? "leave that choice to the planner" : list_choices(degree_cures(platform, request)));
  }
  if (has_degrees) {
    refuse(
        "these pipelines have no such schedule: 1f1b takes one chunk, and each chunk needs a layer. Leave "
        "the schedule and the chunks to the planner");
  }
  refuse(
      "no tensor, context, pipeline and data degrees multiply to {} devices, with a context degree of at "
      "most {}, a pipeline of at most {} and a "
      "sequence of the {} for each data rank; {}",
      format_count(request.devices), request.most_context(), longest, format_count(request.global_batch),
      list_choices(degree_cures(platform, request)));
}

}  // namespace

std::string describe_memory(const Platform& platform, const Candidate& candidate) {
  auto parts = candidate.memory.parts();
  std::ranges::stable_sort(parts, std::greater(), [](const auto& part) { return part.second; });
  std::vector<std::string> words;
  for (const auto& [name, bytes] : parts)
    words.push_back(fmt::format("{} {}", name, format_bytes(std::min(bytes, 9e18))));
  return fmt::format("needs {} of {}{}: {}", format_bytes(std::min(candidate.memory.total(), 9e18)),
                     format_bytes(std::min(usable_bytes(platform), 9e18)),
                     candidate.layout.pipeline > 1
                         ? fmt::format(" on pipeline rank {}", candidate.memory.pipeline_rank)
                         : "",
                     fmt::join(words, ", "));
}

std::vector<Candidate> rank_or_advise(const Platform& platform, const PlanRequest& request) {
  std::vector<Candidate> ranked = rank_layouts(platform, request);
  if (ranked.empty()) refuse_degrees(platform, request);
  if (ranked.front().fits) return ranked;
  const Candidate& closest =
      *std::ranges::min_element(ranked, {}, [](const Candidate& one) { return one.memory.total(); });
  refuse("no layout fits in the memory of {} x {}.\nThe closest is {}, which {}.\nTo make one fit:\n  - {}",
         format_count(request.devices),
         platform.cluster.device.name.empty() ? "device" : platform.cluster.device.name,
         closest.layout.describe(), describe_memory(platform, closest),
         fmt::join(cures(platform, request), "\n  - or "));
}

}  // namespace keel
