// A device's tensors on a library that works on host memory: they are copied there and back.
#pragma once

#include "engine/comm/group.h"

namespace keel {

// `strict` is for tests. It finds the bugs that buffering hides and a GPU cluster does not: each call blocks
// until its peers have made theirs, outputs are NaN until wait(), and an input that was changed before wait()
// is an error.
std::unique_ptr<Backend> staged_backend(std::unique_ptr<Backend> inner, int64_t size, int64_t index,
                                        bool strict);

}  // namespace keel
