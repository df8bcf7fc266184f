// The groups that one rank belongs to.
#pragma once

#include <map>
#include <set>

#include "engine/comm/group.h"
#include "layout/layer_memory.h"

namespace keel {

class Groups {
 public:
  // Those of a single rank.
  Groups() = default;
  // Joins the other ranks along each axis. `own_connector` may be null if there are none.
  Groups(const Mesh& own_mesh, std::unique_ptr<Connector> own_connector, at::Device place);
  Groups(const Groups&) = delete;
  Groups& operator=(const Groups&) = delete;

  // Forms those that are not there yet. All ranks must ask for the same.
  const Groups& add(const std::set<MeshGroup>& groups);
  // One that was added.
  const Group& operator[](const MeshGroup& group) const;

  Mesh mesh;
  int64_t piece_rows = kPieceRows;  // fewer in tests, so that small models take pieces too
  mutable StepTimer timer;
  std::unique_ptr<Connector> connector;
  // The data group takes in the context ranks too, as they also have other tokens. The context and expert
  // groups are never groups of parameters, so tokens do not queue behind gradients.
  Group tensor, context, data, pipeline, expert;

 private:
  Group join(const MeshGroup& group, Wait reason);

  std::map<MeshGroup, Group> added_;
};

}  // namespace keel
