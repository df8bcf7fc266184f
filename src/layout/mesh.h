// How ranks are arranged: a grid with named axes, seen from one rank.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "layout/parallel.h"
#include "model/model_spec.h"

namespace keel {

struct KeyPlaces;

// From the innermost, whose ranks are neighbours and so share a node.
enum class Axis : uint8_t { kTensor, kData, kPipeline };

class Mesh {
 public:
  explicit Mesh(const ParallelRecipe& parallel = {}, int64_t rank = 0);

  // With what means nothing on an axis of one rank turned off: chunks, sequence parallelism, ZeRO.
  const ParallelRecipe& parallel() const { return parallel_; }
  int64_t rank() const { return rank_; }
  int64_t ranks() const { return stride(Axis::kPipeline) * size(Axis::kPipeline); }
  int64_t size(Axis axis) const { return sizes_.at(static_cast<size_t>(axis)); }
  int64_t index(Axis axis) const { return rank_ / stride(axis) % size(axis); }
  // The ranks that differ from this one only along `axis`, in order.
  std::vector<int64_t> members(Axis axis) const;
  // How far apart neighbours along `axis` are.
  int64_t stride(Axis axis) const;

  // The pieces that the pipeline cuts the model into. Stage s belongs to pipeline rank s mod the degree.
  int64_t stages() const { return parallel_.pipeline * parallel_.chunks; }
  // "8 ranks: tensor 2, pipeline 2 (1f1b), data 2 (ZeRO 1)".
  std::string describe() const;

 private:
  ParallelRecipe parallel_;
  std::array<int64_t, 3> sizes_;
  int64_t rank_;
};

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool contains(int64_t index) const { return index >= first && index < end(); }
};

// Piece `index` of `pieces` that differ by at most one, the larger ones first.
Range even_share(int64_t total, int64_t pieces, int64_t index);

// The tensor degrees that the model allows.
std::vector<int64_t> tensor_degrees(const ModelSpec& spec);
// Refuses a layout that cannot work for the model, listing what would.
void check_layout(const ParallelRecipe& given, const ModelSpec& spec, const KeyPlaces& places);

}  // namespace keel
