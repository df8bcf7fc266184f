// The ranks of a run, arranged along named axes.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/range.h"
#include "layout/layout.h"

namespace keel {

// From the innermost, whose ranks are neighbours and so share a node.
enum class Axis : uint8_t { kTensor, kContext, kData, kPipeline };

// Divides the ranks along an axis into groups of `size`, whose members lie `step` apart. The default is a
// group of one. Along the data axis a group may take in the whole context axis too, and `size` counts that.
struct MeshGroup {
  Axis axis = Axis::kTensor;
  int64_t size = 1;
  int64_t step = 1;
  int64_t context = 1;

  auto operator<=>(const MeshGroup&) const = default;
};

class Mesh {
 public:
  explicit Mesh(const Layout& layout = {}, int64_t rank = 0);

  // With what means nothing on an axis of one rank turned off: chunks, sequence parallelism, ZeRO. Its
  // `shard` is never 0.
  const Layout& layout() const { return layout_; }
  int64_t rank() const { return rank_; }
  int64_t ranks() const { return layout_.ranks(); }
  int64_t size(Axis axis) const;
  int64_t index(Axis axis) const { return rank_ / stride(axis) % size(axis); }
  // How far apart neighbours along `axis` are.
  int64_t stride(Axis axis) const;

  MeshGroup whole(Axis axis) const { return {axis, size(axis)}; }
  // The neighbouring data ranks that share out the experts.
  MeshGroup expert_group() const { return {Axis::kData, layout_.expert}; }
  // The ranks that train the same parameters, or the same experts, on other tokens.
  MeshGroup replicas(bool of_experts = false) const;
  // The neighbours among those that ZeRO shards them over, and the ranks that hold the same shard.
  MeshGroup shards(bool of_experts = false) const;
  MeshGroup shard_replicas(bool of_experts = false) const;
  // All groups whose members hold something alike.
  std::set<MeshGroup> replica_groups() const;
  // The ranks of this rank's group, in order. Empty for a rank that is left over at the end of the axis.
  std::vector<int64_t> members(const MeshGroup& group) const;
  // This rank's place among them.
  int64_t index(const MeshGroup& group) const;

  // The pieces that the pipeline cuts the model into. Stage s belongs to pipeline rank s mod the degree.
  int64_t stages() const { return layout_.pipeline * layout_.chunks; }
  // "8 ranks: tensor 2, pipeline 2 (1f1b), data 2 (ZeRO 1)".
  std::string describe() const;

 private:
  Layout layout_;
  int64_t rank_;
};

}  // namespace keel
