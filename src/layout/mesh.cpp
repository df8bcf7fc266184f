#include "layout/mesh.h"

#include <fmt/format.h>

namespace keel {

Mesh::Mesh(const Layout& layout, int64_t rank) : layout_(layout), rank_(rank) {
  if (layout.tensor == 1) layout_.sequence = false;
  if (layout.data == 1) layout_.zero = 0;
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

std::vector<int64_t> Mesh::members(const MeshGroup& group) const {
  const int64_t later_members = group.size - 1 - index(group);
  if (index(group.axis) + later_members * group.step >= size(group.axis)) return {};
  std::vector<int64_t> ranks;
  for (int64_t i = 0; i < group.size; ++i)
    ranks.push_back(rank_ + (i - index(group)) * group.step * stride(group.axis));
  return ranks;
}

std::string Mesh::describe() const {
  if (ranks() == 1) return "one process";
  std::string text;
  if (layout_.tensor > 1)
    text += fmt::format(", tensor {}{}", layout_.tensor, layout_.sequence ? " (and sequence)" : "");
  if (layout_.pipeline > 1) {
    text += fmt::format(", pipeline {} ({}{})", layout_.pipeline, schedule_name(layout_.schedule),
                        layout_.chunks > 1 ? fmt::format(", {} chunks", layout_.chunks) : "");
  }
  if (layout_.data > 1) text += fmt::format(", data {} (ZeRO {})", layout_.data, layout_.zero);
  if (layout_.expert > 1) text += fmt::format(", expert {}", layout_.expert);
  return fmt::format("{} ranks:{}", ranks(), text.substr(1));
}

}  // namespace keel
