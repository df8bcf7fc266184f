#include "engine/comm/groups.h"

#include "run/heartbeat.h"

namespace keel {

Groups::Groups(const Mesh& own_mesh, std::unique_ptr<Connector> own_connector, at::Device place)
    : mesh(own_mesh), timer(place), connector(std::move(own_connector)) {
  tensor = join(mesh.whole(Axis::kTensor), Wait::kTensor);
  context = join(mesh.whole(Axis::kContext), Wait::kContext);
  data = join(mesh.replicas(), Wait::kData);
  pipeline = join(mesh.whole(Axis::kPipeline), Wait::kBubble);
  expert = join(mesh.expert_group(), Wait::kExpert);
}

Group Groups::join(const MeshGroup& group, Wait reason) {
  if (group.size == 1) return {};
  const Waiting waiting;
  std::unique_ptr<Backend> backend = connector->connect(mesh.members(group), mesh.index(group));
  return backend ? Group(group.size, mesh.index(group), std::move(backend), timer, reason) : Group();
}

const Groups& Groups::add(const std::set<MeshGroup>& groups) {
  for (const MeshGroup& group : groups) {
    if (group == mesh.whole(Axis::kTensor) || group == mesh.replicas() || added_.contains(group)) continue;
    const Wait reason = group.axis == Axis::kPipeline ? Wait::kPipeline : Wait::kData;
    added_[group] = join(group, group.axis == Axis::kTensor ? Wait::kTensor : reason);
  }
  return *this;
}

const Group& Groups::operator[](const MeshGroup& group) const {
  if (group == mesh.whole(Axis::kTensor)) return tensor;
  return group == mesh.replicas() ? data : added_.at(group);
}

}  // namespace keel
