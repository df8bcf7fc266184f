#include "engine/device/cpu_allocator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <span>
#include <vector>

namespace keel {
namespace {

TEST(Arena, BlocksNeverOverlapAndAreJoinedWhenFree) {
  constexpr int64_t kMapping = 1 << 16;
  Arena arena(kMapping);
  std::mt19937 random(1);
  std::vector<std::span<char>> held;
  for (int turn = 0; turn < 4000 || !held.empty(); ++turn) {
    if (turn < 4000 && (held.empty() || random() % 2 == 0)) {
      const size_t bytes = 1 + random() % 9000;
      held.emplace_back(static_cast<char*>(arena.take(static_cast<int64_t>(bytes))), bytes);
      ASSERT_EQ(reinterpret_cast<uintptr_t>(held.back().data()) % 64, 0);
      std::ranges::fill(held.back(), static_cast<char>(bytes));
    } else {
      std::swap(held[random() % held.size()], held.back());
      ASSERT_EQ(std::ranges::count(held.back(), static_cast<char>(held.back().size())), held.back().size());
      arena.give_back(held.back().data());
      held.pop_back();
    }
  }
  const int64_t mapped = arena.mapped_bytes();
  EXPECT_LT(mapped, 2 * arena.peak_bytes());
  for (int64_t i = 0; i < mapped / kMapping; ++i) arena.take(kMapping);
  EXPECT_EQ(arena.mapped_bytes(), mapped);
}

TEST(Arena, LargeNeighboursStartInDifferentSetsOfTheCache) {
  Arena arena(int64_t{1} << 26);
  std::set<uintptr_t> offsets;
  for (int i = 0; i < 8; ++i) offsets.insert(reinterpret_cast<uintptr_t>(arena.take(1 << 22)) % 4096);
  EXPECT_EQ(offsets.size(), 8);
}

}  // namespace
}  // namespace keel
