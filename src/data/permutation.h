// A shuffle that is computed one place at a time. Every run's course depends on it, so it never changes.
#pragma once

#include <cstdint>

namespace keel {

// The item at `place` when `key` shuffles the items 0 to count - 1.
int64_t permuted(int64_t place, int64_t count, uint64_t key);

}  // namespace keel
