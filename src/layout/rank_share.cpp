#include "layout/rank_share.h"

#include <algorithm>

#include "base/units.h"

namespace keel {
namespace {

// Shares may differ in size, so nothing is padded. Large ones are cut at multiples of 64, where products are
// fastest.
Range aligned_share(int64_t total, const Mesh& mesh) {
  const int64_t ranks = mesh.size(Axis::kTensor);
  const int64_t unit = total >= 1024 * ranks ? 64 : 1;
  const Range units = even_share(ceil_div(total, unit), ranks, mesh.index(Axis::kTensor));
  return {units.first * unit, std::min(units.end() * unit, total) - units.first * unit};
}

Range tokens_within(const ModelSpec& spec, Range vocabulary) {
  if (!spec.adapter) return {0, 0};
  const std::vector<int64_t>& ids = spec.adapter->tokens;
  const auto first = std::ranges::lower_bound(ids, vocabulary.first);
  return {first - ids.begin(), std::ranges::lower_bound(ids, vocabulary.end()) - first};
}

// Every tensor rank holds all of such a side.
bool is_replicated(Extent extent) {
  return extent == Extent::kWhole || extent == Extent::kOneHead || extent == Extent::kLoraRank;
}

Range held_range(const RankShare& share, const ModelSpec& spec, Extent extent, int64_t size) {
  const auto of_heads = [&](Range heads) {
    return Range{heads.first * spec.head_dim, heads.count * spec.head_dim};
  };
  if (extent == Extent::kQueryHeads) return of_heads(share.heads);
  if (extent == Extent::kKeyValueHeads) return of_heads(share.kv_heads);
  if (extent == Extent::kMlp) return share.mlp;
  if (extent == Extent::kVocabulary) return share.vocabulary;
  if (extent == Extent::kTokens) return share.tokens;
  return {0, size};
}

LocalPart localize(const Part& part, const RankShare& share, const ModelSpec& spec, const Mesh& mesh) {
  const Range rows = held_range(share, spec, part.row_extent, part.rows);
  const Range columns = held_range(share, spec, part.column_extent, part.columns);
  LocalPart local{part, {rows.first, rows.count, columns.first, columns.count}};
  const int64_t index = mesh.index(Axis::kTensor);
  if (part.row_extent == Extent::kKeyValueHeads) {
    if (share.key_value_copies > 1) local.copies = Copies::kKeyValueHead;
    local.is_first_copy = index % share.key_value_copies == 0;
  } else if (is_replicated(part.row_extent) && is_replicated(part.column_extent)) {
    const bool sees_all = part.row_extent == Extent::kWhole && part.column_extent == Extent::kWhole &&
                          !mesh.parallel().sequence;
    local.copies = sees_all ? Copies::kTensorMean : Copies::kTensorSum;
    local.is_first_copy = index == 0;
  }
  return local;
}

LocalParameter localize(const Parameter& parameter, const RankShare& share, const ModelSpec& spec,
                        const Mesh& mesh) {
  LocalParameter local{.name = parameter.name, .layer = parameter.layer, .is_matrix = parameter.is_matrix};
  for (const Part& part : parameter.parts) {
    LocalPart& added = local.parts.emplace_back(localize(part, share, spec, mesh));
    added.first_row = std::exchange(local.rows, local.rows + added.box.rows);
    local.columns = added.box.columns;
  }
  local.frozen = parameter.frozen;
  local.zero = mesh.parallel().zero;
  if (!parameter.is_matrix || parameter.is_adapter) local.zero = std::min(local.zero, kShardsOptimizer);
  if (parameter.frozen && local.zero < kShardsValues) local.zero = 0;
  local.owned_rows = ceil_div(local.rows, mesh.size(Axis::kData));
  local.first_owned_row = local.owned_rows * mesh.index(Axis::kData);
  local.padded_rows = local.owned_rows * mesh.size(Axis::kData);
  return local;
}

}  // namespace

std::vector<LocalPart> LocalParameter::owned_parts() const {
  std::vector<LocalPart> owned;
  for (LocalPart part : parts) {
    const int64_t first = std::max(part.first_row, first_owned_row);
    part.box.rows = std::min(part.first_row + part.box.rows, first_owned_row + owned_rows) - first;
    part.box.first_row += first - std::exchange(part.first_row, first);
    if (part.box.rows > 0) owned.push_back(std::move(part));
  }
  return owned;
}

int64_t LocalParameter::held_size(int64_t stage) const {
  if (frozen && stage < kShardsValues) return 0;
  return (zero >= stage ? owned_rows : padded_rows) * columns;
}

RankShare::RankShare(const ModelSpec& spec, const Mesh& mesh)
    : heads(even_share(spec.heads, mesh.size(Axis::kTensor), mesh.index(Axis::kTensor))),
      kv_heads{heads.first * spec.kv_heads / spec.heads,
               std::max<int64_t>(spec.kv_heads / mesh.size(Axis::kTensor), 1)},
      mlp(aligned_share(spec.mlp_size, mesh)),
      vocabulary(aligned_share(spec.vocab_size, mesh)),
      tokens(tokens_within(spec, vocabulary)),
      key_value_copies(std::max<int64_t>(mesh.size(Axis::kTensor) / spec.kv_heads, 1)),
      stages(balance_stages(spec, mesh)),
      used_by(head_layer(spec) + 1) {
  std::vector<bool> is_held(used_by.size());
  for (int64_t stage = mesh.index(Axis::kPipeline); stage < mesh.stages();
       stage += mesh.size(Axis::kPipeline)) {
    std::fill_n(is_held.begin() + stages[stage].first, stages[stage].count, true);
  }
  std::vector<Parameter> table = parameter_table(spec);
  const bool has_two_embeddings = spec.tied && mesh.size(Axis::kPipeline) > 1;
  const auto is_tied = [&](const Parameter& parameter) {
    return spec.tied && parameter.name.starts_with("embedding.");
  };
  for (size_t i = 0, count = table.size(); has_two_embeddings && i < count; ++i) {
    if (is_tied(table[i])) table.emplace_back(Parameter(table[i])).layer = head_layer(spec);
  }
  for (const Parameter& parameter : table) {
    if (!is_held[parameter.layer]) continue;
    if (parameter.parts.front().row_extent == Extent::kTokens && tokens.count == 0) continue;
    used_by[parameter.layer].push_back(parameters.size());
    if (is_tied(parameter) && !has_two_embeddings) used_by.back().push_back(parameters.size());
    LocalPart& first_part = parameters.emplace_back(localize(parameter, *this, spec, mesh)).parts.front();
    if (is_tied(parameter) && has_two_embeddings) {
      first_part.copies = Copies::kTied;
      first_part.is_first_copy = parameter.layer == 0;
    }
  }
}

std::vector<Range> balance_stages(const ModelSpec& spec, const Mesh& mesh) {
  // Costs are in blocks. They leave out attention's scores, so that the cut does not depend on the sequence
  // length.
  const int64_t block_width =
      2 * (spec.heads + spec.kv_heads) * spec.head_dim + (spec.gated ? 3 : 2) * spec.mlp_size;
  const double head_cost = static_cast<double>(spec.vocab_size) / static_cast<double>(block_width);
  const int64_t count = mesh.stages();
  const int64_t ranks = mesh.size(Axis::kPipeline);
  if (count == 1) return {{0, head_layer(spec) + 1}};

  // Every stage starts with one layer: the embedding, a block or the head.
  std::vector<Range> stages(count, {0, 1});
  std::vector<double> stage_costs(count, 1);
  stage_costs.front() = 0;
  stage_costs.back() = head_cost;
  std::vector<double> rank_costs(ranks);
  for (int64_t stage = 0; stage < count; ++stage) rank_costs[stage % ranks] += stage_costs[stage];
  for (int64_t left = head_layer(spec) + 1 - count; left > 0; --left) {
    // Among equals a later stage gets it, as it holds fewer micro-batches at once.
    const auto load = [&](int64_t stage) { return std::pair(rank_costs[stage % ranks], stage_costs[stage]); };
    int64_t lightest = 0;
    for (int64_t stage = 1; stage < count; ++stage) {
      if (load(stage) <= load(lightest)) lightest = stage;
    }
    ++stages[lightest].count;
    ++stage_costs[lightest];
    ++rank_costs[lightest % ranks];
  }
  for (int64_t stage = 1; stage < count; ++stage) stages[stage].first = stages[stage - 1].end();
  return stages;
}

}  // namespace keel
