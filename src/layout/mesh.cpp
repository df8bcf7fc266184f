#include "layout/mesh.h"

#include <algorithm>

#include "base/error.h"
#include "base/key_places.h"
#include "base/suggest.h"
#include "model/parameter_table.h"

namespace keel {

Mesh::Mesh(const ParallelRecipe& parallel, int64_t rank)
    : parallel_(parallel), sizes_{parallel.tensor, parallel.data, parallel.pipeline}, rank_(rank) {
  if (parallel.tensor == 1) parallel_.sequence = false;
  if (parallel.data == 1) parallel_.zero = 0;
  if (parallel.pipeline == 1) {
    parallel_.chunks = 1;
    parallel_.schedule = ParallelRecipe().schedule;
  }
}

int64_t Mesh::stride(Axis axis) const {
  int64_t stride = 1;
  for (size_t inner = 0; inner < static_cast<size_t>(axis); ++inner) stride *= sizes_.at(inner);
  return stride;
}

std::vector<int64_t> Mesh::members(Axis axis) const {
  std::vector<int64_t> ranks;
  for (int64_t i = 0; i < size(axis); ++i) ranks.push_back(rank_ + (i - index(axis)) * stride(axis));
  return ranks;
}

std::string Mesh::describe() const {
  if (ranks() == 1) return "one process";
  std::string text;
  if (parallel_.tensor > 1)
    text += fmt::format(", tensor {}{}", parallel_.tensor, parallel_.sequence ? " (and sequence)" : "");
  if (parallel_.pipeline > 1) {
    text += fmt::format(", pipeline {} ({}{})", parallel_.pipeline, parallel_.schedule,
                        parallel_.chunks > 1 ? fmt::format(", {} chunks", parallel_.chunks) : "");
  }
  if (parallel_.data > 1) text += fmt::format(", data {} (ZeRO {})", parallel_.data, parallel_.zero);
  return fmt::format("{} ranks:{}", ranks(), text.substr(1));
}

Range even_share(int64_t total, int64_t pieces, int64_t index) {
  const int64_t larger = total % pieces;
  return {total / pieces * index + std::min(index, larger), total / pieces + (index < larger ? 1 : 0)};
}

std::vector<int64_t> tensor_degrees(const ModelSpec& spec) {
  std::vector<int64_t> degrees;
  for (int64_t degree = 1; degree <= std::min({spec.heads, spec.mlp_size, spec.vocab_size}); ++degree) {
    if (spec.heads % degree == 0 && (spec.kv_heads % degree == 0 || degree % spec.kv_heads == 0))
      degrees.push_back(degree);
  }
  return degrees;
}

void check_layout(const ParallelRecipe& given, const ModelSpec& spec, const KeyPlaces& places) {
  const Mesh mesh(given);
  const ParallelRecipe& parallel = mesh.parallel();
  if (const std::vector<int64_t> degrees = tensor_degrees(spec);
      std::ranges::count(degrees, parallel.tensor) == 0) {
    std::vector<std::string> choices;
    for (const int64_t degree : degrees) choices.push_back(std::to_string(degree));
    const std::string rule =
        spec.heads % parallel.tensor != 0
            ? fmt::format("does not divide the model's {} attention heads", spec.heads)
            : fmt::format("cannot share out the model's {} key-value heads", spec.kv_heads);
    refuse("{}: parallel.tensor = {} {}; use {}", places.of("parallel.tensor"), parallel.tensor, rule,
           list_choices(choices));
  }
  if (parallel.chunks > 1 && parallel.schedule == "1f1b") {
    refuse(
        R"({}: parallel.chunks = {} needs parallel.schedule = "interleaved" or "zero-bubble"; set that, or use 1 chunk)",
        places.of("parallel.chunks"), parallel.chunks);
  }
  const int64_t layers = head_layer(spec) + 1;
  if (mesh.stages() > layers) {
    const std::string key = parallel.pipeline > layers ? "parallel.pipeline" : "parallel.chunks";
    refuse(
        "{}: {} pipeline stages are more than the model's {} layers, counting its embedding and head; set {} "
        "to at most {}",
        places.of(key), mesh.stages(), layers, key,
        parallel.pipeline > layers ? layers : layers / parallel.pipeline);
  }
}

}  // namespace keel
