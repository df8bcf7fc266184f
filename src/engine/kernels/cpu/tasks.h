// Spreads work over ATen's threads.
#pragma once

#include <cstdint>
#include <functional>

namespace keel {

// Runs task(0) to task(count - 1), each on whichever thread is free, in that order. A result must not depend
// on the thread. Not to be nested.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);
int64_t task_threads();

// At least `floats` numbers that belong to this thread, aligned to a cache line and valid until its next
// call.
float* thread_scratch(int64_t floats);

}  // namespace keel
