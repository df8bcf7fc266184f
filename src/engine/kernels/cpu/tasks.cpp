#include "engine/kernels/cpu/tasks.h"

#include <ATen/Parallel.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <memory>

#include "core/base/units.h"

namespace keel {

void run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, std::min(count, task_threads()), 1, [&](int64_t /*first*/, int64_t /*end*/) {
    for (int64_t index = next++; index < count; index = next++) task(index);
  });
}

int64_t task_threads() { return at::get_num_threads(); }

float* thread_scratch(int64_t floats) {
  // Within a huge page, a packed block spreads evenly over the cache's sets.
  constexpr int64_t kHugePageBytes = 2 << 20;
  thread_local std::unique_ptr<void, void (*)(void*)> memory(nullptr, std::free);
  thread_local int64_t held_bytes = 0;
  const int64_t bytes = round_up(floats * int64_t{sizeof(float)}, kHugePageBytes);
  if (bytes > held_bytes) {
    void* grown = std::aligned_alloc(kHugePageBytes, bytes);
    if (grown == nullptr) throw std::bad_alloc();
    madvise(grown, bytes, MADV_HUGEPAGE);
    memory.reset(grown);
    held_bytes = bytes;
  }
  return static_cast<float*>(memory.get());
}

}  // namespace keel
