// How a run is spread over ranks. The recipe, the planner and the engine all use this one description.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace keel {

enum class Schedule : uint8_t { kOneFOneB, kInterleaved, kZeroBubble };

// As a recipe spells them, in the same order.
inline constexpr std::array kScheduleNames = {"1f1b", "interleaved", "zero-bubble"};
constexpr const char* schedule_name(Schedule schedule) {
  return kScheduleNames.at(static_cast<size_t>(schedule));
}

struct Layout {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t data = 1;
  int64_t zero = 1;
  bool sequence = false;
  Schedule schedule = Schedule::kOneFOneB;
  int64_t chunks = 1;
  int64_t context = 1;  // how many ranks share each sequence
  int64_t expert = 1;   // how many data ranks share out the experts
  int64_t shard = 0;    // how many data ranks ZeRO spreads over; 0 for all

  int64_t ranks() const { return tensor * context * data * pipeline; }
};

}  // namespace keel
