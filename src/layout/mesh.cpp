#include "layout/mesh.h"

#include <fmt/format.h>

#include <numeric>

namespace keel {
namespace {

MeshGroup data_group(int64_t ranks, int64_t step, int64_t context) {
  return {Axis::kData, ranks * context, ranks > 1 ? step : 1, context};
}

}  // namespace

Mesh::Mesh(const Layout& layout, int64_t rank) : layout_(layout), rank_(rank) {
  if (layout.tensor == 1) layout_.sequence = false;
  if ((layout.shard == 1 || layout.data == 1) && layout.context == 1) layout_.zero = 0;
  if (layout.shard == 0 || layout_.zero == 0) layout_.shard = layout.data;
  if (layout.pipeline == 1) {
    layout_.chunks = 1;
    layout_.schedule = Schedule::kOneFOneB;
  }
}

int64_t Mesh::size(Axis axis) const {
  const std::array sizes = {layout_.tensor, layout_.context, layout_.data, layout_.pipeline};
  return sizes[static_cast<size_t>(axis)];
}

int64_t Mesh::stride(Axis axis) const {
  int64_t stride = 1;
  for (int inner = 0; inner < static_cast<int>(axis); ++inner) stride *= size(static_cast<Axis>(inner));
  return stride;
}

MeshGroup Mesh::replicas(bool of_experts) const {
  const int64_t step = of_experts ? layout_.expert : 1;
  return data_group(layout_.data / step, step, layout_.context);
}

MeshGroup Mesh::shards(bool of_experts) const {
  const int64_t step = of_experts ? layout_.expert : 1;
  return layout_.zero == 0 ? data_group(1, 1, 1)
                           : data_group(std::lcm(layout_.shard, step) / step, step, layout_.context);
}

MeshGroup Mesh::shard_replicas(bool of_experts) const {
  const int64_t step = std::lcm(layout_.shard, of_experts ? layout_.expert : 1);
  return layout_.zero == 0 ? replicas(of_experts) : data_group(layout_.data / step, step, 1);
}

std::set<MeshGroup> Mesh::replica_groups() const {
  std::set groups = {replicas(), replicas(true), shard_replicas(), shard_replicas(true)};
  std::erase_if(groups, [](const MeshGroup& group) { return group.size == 1; });
  return groups;
}

int64_t Mesh::index(const MeshGroup& group) const {
  return index(group.axis) / group.step % (group.size / group.context) * group.context +
         index(Axis::kContext) % group.context;
}

std::vector<int64_t> Mesh::members(const MeshGroup& group) const {
  const int64_t later_steps = (group.size - 1 - index(group)) / group.context;
  if (index(group.axis) + later_steps * group.step >= size(group.axis)) return {};
  const auto offset = [&](int64_t member) {
    return member / group.context * group.step * stride(group.axis) +
           member % group.context * stride(Axis::kContext);
  };
  const int64_t first = rank_ - offset(index(group));
  std::vector<int64_t> ranks(group.size);
  for (int64_t i = 0; i < group.size; ++i) ranks[i] = first + offset(i);
  return ranks;
}

std::string Mesh::describe() const {
  if (ranks() == 1) return "one process";
  std::string text;
  if (layout_.tensor > 1)
    text += fmt::format(", tensor {}{}", layout_.tensor, layout_.sequence ? " (and sequence)" : "");
  const std::string zero =
      fmt::format(" (ZeRO {}{})", layout_.zero,
                  layout_.shard < layout_.data ? fmt::format(", shard {}", layout_.shard) : "");
  if (layout_.context > 1)
    text += fmt::format(", context {}{}", layout_.context, layout_.data > 1 ? "" : zero);
  if (layout_.pipeline > 1) {
    text += fmt::format(", pipeline {} ({}{})", layout_.pipeline, schedule_name(layout_.schedule),
                        layout_.chunks > 1 ? fmt::format(", {} chunks", layout_.chunks) : "");
  }
  if (layout_.data > 1) text += fmt::format(", data {}{}", layout_.data, zero);
  if (layout_.expert > 1) text += fmt::format(", expert {}", layout_.expert);
  return fmt::format("{} ranks:{}", ranks(), text.substr(1));
}

}  // namespace keel
