#include "layout/check_layout.h"

#include "base/error.h"
#include "base/key_places.h"
#include "base/suggest.h"
#include "layout/mesh.h"
#include "model/parameter_table.h"

namespace keel {
namespace {

// Empty if there is none.
std::string tensor_problem(const ModelSpec& spec, const ShardedSizes& sizes, int64_t degree) {
  for (const int64_t heads : sizes.heads) {
    if (heads % degree != 0) return fmt::format("does not divide the model's {} attention heads", heads);
  }
  for (const int64_t heads : sizes.kv_heads) {
    if (heads % degree != 0 && degree % heads != 0)
      return fmt::format("cannot split the model's {} key-value heads", heads);
  }
  if (degree > spec.vocab_size || (!sizes.features.empty() && degree > *sizes.features.begin()))
    return "is more than the model's MLP or vocabulary has rows";
  return {};
}

}  // namespace

std::vector<int64_t> tensor_degrees(const ModelSpec& spec) {
  const ShardedSizes sizes = sharded_sizes(spec);
  std::vector<int64_t> degrees;
  for (int64_t degree = 1; degree <= *sizes.heads.begin(); ++degree) {
    if (tensor_problem(spec, sizes, degree).empty()) degrees.push_back(degree);
  }
  return degrees;
}

std::vector<int64_t> expert_degrees(const ModelSpec& spec, int64_t data) {
  const int64_t most = spec.experts() == nullptr ? 1 : spec.experts()->count;
  std::vector<int64_t> degrees;
  for (int64_t degree = 1; degree <= std::min(most, data); ++degree) {
    if (data % degree == 0) degrees.push_back(degree);
  }
  return degrees;
}

void check_layout(const Layout& given, const ModelSpec& spec, const KeyPlaces& places) {
  const Mesh mesh(given);
  const Layout& layout = mesh.layout();
  if (const std::string problem = tensor_problem(spec, sharded_sizes(spec), layout.tensor);
      !problem.empty()) {
    std::vector<std::string> choices;
    for (const int64_t degree : tensor_degrees(spec)) choices.push_back(std::to_string(degree));
    refuse("{}: parallel.tensor = {} {}; use {}", places.of("parallel.tensor"), layout.tensor, problem,
           list_choices(choices));
  }
  if (const std::vector<int64_t> degrees = expert_degrees(spec, layout.data);
      std::ranges::count(degrees, layout.expert) == 0) {
    const std::string place = places.of("parallel.expert");
    if (spec.experts() == nullptr)
      refuse("{}: parallel.expert = {}, but this {} has no experts; remove the key", place, layout.expert,
             spec.family);
    std::vector<std::string> choices;
    for (const int64_t degree : degrees) choices.push_back(std::to_string(degree));
    refuse(
        "{}: parallel.expert = {} must divide parallel.data = {}, and be at most the model's {} experts; use "
        "{}",
        place, layout.expert, layout.data, spec.experts()->count, list_choices(choices));
  }
  if (given.shard > 0 && given.data % given.shard != 0) {
    std::vector<std::string> choices;
    for (int64_t degree = 1; degree <= given.data; ++degree) {
      if (given.data % degree == 0) choices.push_back(std::to_string(degree));
    }
    refuse("{}: parallel.shard = {} must divide parallel.data = {}; use {}", places.of("parallel.shard"),
           given.shard, given.data, list_choices(choices));
  }
  if (layout.chunks > 1 && layout.schedule == Schedule::kOneFOneB) {
    refuse(
        R"({}: parallel.chunks = {} needs parallel.schedule = "interleaved" or "zero-bubble"; set that, or use 1 chunk)",
        places.of("parallel.chunks"), layout.chunks);
  }
  const int64_t layers = head_layer(spec) + 1;
  if (mesh.stages() > layers) {
    const std::string key = layout.pipeline > layers ? "parallel.pipeline" : "parallel.chunks";
    refuse(
        "{}: {} pipeline stages are more than the model's {} layers, counting its embedding and head; set {} "
        "to at most {}",
        places.of(key), mesh.stages(), layers, key,
        layout.pipeline > layers ? layers : layers / layout.pipeline);
  }
}

}  // namespace keel
