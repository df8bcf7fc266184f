// Collectives on host memory, made of the transport's messages. A thread of its own carries the calls out in
// order, as a stream does on a GPU, so they overlap computation; MPI's non-blocking collectives would stand
// still meanwhile.
#pragma once

#include "engine/comm/group.h"

namespace keel {

// `members` are ranks, of which this one is number `index`. Groups that share two ranks need different tags.
// If it is `strict`, a send lasts until it is received, and groups do not all add in the same order.
std::unique_ptr<Backend> host_backend(std::vector<int64_t> members, int64_t index, int tag, bool strict);

}  // namespace keel
