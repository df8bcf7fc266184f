// Runs another back end's calls on copies in host memory.
#pragma once

#include "engine/comm/group.h"

namespace keel {

// Tensors that are on the CPU are not copied, unless it is `strict`. That is a mode for tests, which finds
// the bugs that MPI's buffering hides and a GPU cluster does not: each call blocks until its peers have made
// theirs, outputs are NaN until wait(), and an input that was changed before wait() is an error.
std::unique_ptr<Backend> stage_through_host(std::unique_ptr<Backend> inner, int64_t size, int64_t index,
                                            bool strict);

}  // namespace keel
