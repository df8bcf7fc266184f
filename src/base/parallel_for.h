// Independent pieces of work on several threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace keel {

// Calls `work` for 0 to count - 1, on this thread and up to threads - 1 others. Throws what the lowest number
// threw, so that the message does not depend on timing, and Stopped on request.
void parallel_for(size_t count, int64_t threads, const std::function<void(size_t)>& work);
// The same, with a progress bar.
void parallel_for(size_t count, int64_t threads, const std::string& label,
                  const std::function<void(size_t)>& work);

}  // namespace keel
