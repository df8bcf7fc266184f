#include "plan/cost/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/units.h"
#include "model/parameter_table.h"

namespace keel {
namespace {

constexpr std::array kSchedules = {"1f1b", "interleaved", "zero-bubble"};
constexpr std::array kRecomputes = {"none", "selective", "full"};
constexpr std::array kNumbers = {"fp32", "fp16", "bf16", "fp8"};

template <class Enum>
Enum named(std::span<const char* const> names, std::string_view name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

// Adds a parameter of a table with `blocks` blocks, which stand for all of the model's.
void count(const Parameter& parameter, const ModelSpec& spec, int64_t blocks, ParameterCounts& counts) {
  const double size = parameter.size();
  if (parameter.layer > 0 && parameter.layer <= blocks) {
    counts.block += size / blocks;
    counts.all += size * std::ssize(spec.blocks) / blocks;
    return;
  }
  if (parameter.layer == 0) counts.embedding += size;
  if (parameter.layer > 0 || (spec.tied && parameter.name.starts_with("embedding."))) counts.head += size;
  counts.all += size;
}

Shape shape_of(const ModelSpec& spec) {
  Shape shape{std::ssize(spec.blocks), spec.hidden_size, spec.heads, spec.kv_heads, spec.head_dim,
              spec.mlp_size,           spec.vocab_size,  spec.gated, spec.tied,     spec.rope.has_value()};
  // All blocks have the same parameters, unless an adapter picks among them.
  ModelSpec counted = spec;
  if (!spec.adapter) counted.blocks.resize(1);
  const int64_t blocks = std::ssize(counted.blocks);
  for (const Parameter& parameter : parameter_table(counted)) {
    count(parameter, spec, blocks, shape.parameters);
    if (!parameter.frozen) count(parameter, spec, blocks, shape.trained);
    for (const Part& part : parameter.parts) {
      const bool is_a = part.row_extent == Extent::kLoraRank;
      if (!is_a && part.column_extent != Extent::kLoraRank) continue;
      const bool is_whole = (is_a ? part.column_extent : part.row_extent) == Extent::kWhole;
      (is_whole ? shape.lora_whole_sides : shape.lora_split_sides) +=
          static_cast<double>(is_a ? part.columns : part.rows) / blocks;
      shape.lora_rank = std::max<double>(shape.lora_rank, is_a ? part.rows : part.columns);
    }
  }
  return shape;
}

}  // namespace

void check_plannable(const ModelSpec& spec, int64_t seq_len, int64_t global_batch) {
  if (std::ssize(spec.blocks) > kMostPlannedBlocks) {
    refuse("the model has {} blocks, and the planner takes at most {}; check its size", spec.blocks.size(),
           kMostPlannedBlocks);
  }
  constexpr double kMostNumbers = 1e16;
  const double width = spec.hidden_size + spec.mlp_size + spec.heads * spec.head_dim;
  if (width * seq_len * global_batch > kMostNumbers) {
    refuse(
        "a step of {} sequences of {} tokens is more than the planner takes for this model; lower one of "
        "them",
        format_count(global_batch), format_count(seq_len));
  }
}

Job make_job(const ModelSpec& spec, int64_t seq_len, int64_t global_batch, Numbers numbers) {
  Job job{shape_of(spec), seq_len, global_batch, numbers};
  job.flops_per_token = training_flops_per_token(spec, seq_len);
  for (const BlockSpec& block : spec.blocks) {
    const double window = block.window > 0 ? std::min(block.window, seq_len) : seq_len;
    job.keys_seen += window * (1 - window / (2.0 * seq_len)) / job.shape.blocks;
  }
  return job;
}

int64_t Layout::micro_batches(const Job& job) const {
  return ceil_div(ceil_div(job.global_batch, data), micro_batch);
}

double Layout::tokens(const Job& job) const {
  return static_cast<double>(micro_batch) * job.seq_len / context;
}

ParallelRecipe Layout::parallel() const {
  return {.tensor = tensor,
          .pipeline = pipeline,
          .data = data,
          .zero = zero,
          .sequence = sequence,
          .schedule = schedule_name(schedule),
          .chunks = chunks};
}

std::string Layout::describe() const {
  std::string text =
      fmt::format("tensor {}{}, pipeline {}", tensor, sequence ? " (and sequence)" : "", pipeline);
  if (pipeline > 1) {
    text +=
        fmt::format(" ({}{})", schedule_name(schedule), chunks > 1 ? fmt::format(", {} chunks", chunks) : "");
  }
  text += fmt::format(", data {}", data);
  if (data > 1) text += fmt::format(" (ZeRO {})", zero);
  return text + fmt::format(", micro-batch {}, recompute {}", micro_batch, recompute_name(recompute));
}

const char* schedule_name(Schedule schedule) { return kSchedules.at(static_cast<size_t>(schedule)); }

const char* recompute_name(Recompute recompute) { return kRecomputes.at(static_cast<size_t>(recompute)); }

Schedule schedule_named(std::string_view name) { return named<Schedule>(kSchedules, name); }
Recompute recompute_named(std::string_view name) { return named<Recompute>(kRecomputes, name); }
Numbers numbers_named(std::string_view name) { return named<Numbers>(kNumbers, name); }

}  // namespace keel
