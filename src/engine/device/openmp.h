// The file by which LLVM's OpenMP detects a second copy of itself in a process.
#pragma once

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace keel {

// A process that is killed leaves it behind. If it is still empty then, the next process with that id dies of
// a bus error as OpenMP starts. So a worker removes it both before and after that.
inline void remove_openmp_registration() {
  shm_unlink(fmt::format("/__KMP_REGISTERED_LIB_{}_{}", getpid(), getuid()).c_str());
}

}  // namespace keel
