// Groups on MPI, which works on host memory: a device's tensors are copied there and back.
#pragma once

#include "engine/comm/group.h"

namespace keel {

enum class Staging : uint8_t {
  kNone,  // for tensors that are on the CPU
  kCopies,
  // For tests. It finds the bugs that MPI's buffering hides and a GPU cluster does not: each call blocks
  // until its peers have made theirs, outputs are NaN until wait(), and an input that was changed before
  // wait() is an error.
  kStrict,
};

// Joins the ranks that mpirun started.
std::unique_ptr<Connector> mpi_connector(int64_t rank, int64_t ranks, Staging staging);

}  // namespace keel
