// Spreads work over ATen's threads.
#pragma once

#include <cstdint>
#include <functional>

namespace keel {

// Runs task(0) to task(count - 1), each on whichever thread is free, in that order. A result must not depend
// on the thread. Not to be nested.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);
int64_t task_threads();

struct SweepStep {
  int64_t task;
  int64_t pass;
  int64_t band;
  bool continues;  // this thread's last step was of the same task and pass
};

// Runs tasks that each go `passes` times over `bands` bands. A thread that runs out of tasks takes steps from
// the others, so a slow core holds nobody up. A band's passes run in order, and never at once.
void run_sweeps(int64_t count, int64_t passes, int64_t bands, const std::function<void(SweepStep)>& step);

// At least `floats` numbers that belong to this thread, aligned to a cache line and valid until its next
// call.
float* thread_scratch(int64_t floats);

}  // namespace keel
