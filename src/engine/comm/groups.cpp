#include "engine/comm/groups.h"

#include <algorithm>

#include "run/heartbeat.h"

namespace keel {

Groups::Groups(const Mesh& own_mesh, int64_t key_value_copies, std::unique_ptr<Connector> own_connector,
               at::Device place)
    : mesh(own_mesh), connector(std::move(own_connector)), timeline(place) {
  const Waiting waiting;
  const auto join = [&](const std::vector<int64_t>& members, Wait reason) {
    // Groups of one kind are all of one size, so either every rank leaves here or none does.
    if (members.front() == members.back()) return Group();
    const int64_t size = std::ssize(members);
    const int64_t index = std::ranges::find(members, mesh.rank()) - members.begin();
    std::unique_ptr<Backend> backend =
        connector->connect(index < size ? members : std::vector<int64_t>(), index);
    return backend ? Group(size, index, std::move(backend), timeline, reason) : Group();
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
