// The groups that one rank belongs to.
#pragma once

#include "engine/comm/group.h"
#include "layout/mesh.h"

namespace keel {

struct Groups {
  // Those of a single rank.
  Groups() = default;
  // Joins the other ranks. `connector` may be null if there are none.
  Groups(const Mesh& own_mesh, int64_t key_value_copies, std::unique_ptr<Connector> own_connector,
         at::Device place);
  Groups(const Groups&) = delete;
  Groups& operator=(const Groups&) = delete;

  Mesh mesh;
  std::unique_ptr<Connector> connector;
  mutable Timeline timeline;
  Group tensor, data, pipeline;
  Group key_value_head;  // the tensor ranks that hold the same one
  Group ends;            // the first and the last pipeline rank; a group of one for those between
};

}  // namespace keel
