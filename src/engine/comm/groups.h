// The groups that one rank belongs to.
#pragma once

#include "core/layout/mesh.h"
#include "engine/comm/group.h"

namespace keel {

struct Groups {
  // With more than one rank, this joins the others. stage_through_host says what `strict` does.
  explicit Groups(const Mesh& own_mesh = Mesh(), int64_t key_value_copies = 1, bool strict = false);
  Groups(const Groups&) = delete;
  Groups& operator=(const Groups&) = delete;

  Mesh mesh;
  mutable Timeline timeline;
  Group tensor, data, pipeline;
  Group key_value_head;  // the tensor ranks that hold the same one
  Group ends;            // the first and the last pipeline rank; a group of one for those between
};

}  // namespace keel
