#include "engine/comm/groups.h"

#include <algorithm>

#include "engine/comm/host_backend.h"
#include "engine/comm/staged_backend.h"
#include "engine/comm/transport.h"

namespace keel {

Groups::Groups(const Mesh& own_mesh, int64_t key_value_copies, bool strict) : mesh(own_mesh) {
  if (mesh.ranks() == 1) return;
  open_transport(mesh.rank(), mesh.ranks());
  int lane = 0;
  const auto join = [&](const std::vector<int64_t>& members, Wait reason) {
    ++lane;
    const int64_t size = std::ssize(members);
    const int64_t index = std::ranges::find(members, mesh.rank()) - members.begin();
    if (index == size || members.front() == members.back()) return Group();
    return Group(size, index,
                 stage_through_host(host_backend(members, index, lane, strict), size, index, strict),
                 timeline, reason);
  };
  const std::vector<int64_t> tensor_ranks = mesh.members(Axis::kTensor);
  const std::vector<int64_t> pipeline_ranks = mesh.members(Axis::kPipeline);
  const auto first_copy =
      tensor_ranks.begin() + mesh.index(Axis::kTensor) / key_value_copies * key_value_copies;
  tensor = join(tensor_ranks, Wait::kTensor);
  data = join(mesh.members(Axis::kData), Wait::kData);
  pipeline = join(pipeline_ranks, Wait::kBubble);
  key_value_head = join({first_copy, first_copy + key_value_copies}, Wait::kTensor);
  ends = join({pipeline_ranks.front(), pipeline_ranks.back()}, Wait::kPipeline);
}

}  // namespace keel
