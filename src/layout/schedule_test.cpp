#include "layout/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

namespace keel {
namespace {

using Kind = Action::Kind;
using Actions = std::vector<std::vector<Action>>;

// Runs a schedule under NCCL's rules at their strictest: messages have no tags and are matched in order,
// nothing is buffered, and a rank gets past an exchange only once every peer in it is at the matching one.
class StrictRun {
 public:
  StrictRun(const Actions& schedule, int64_t stages)
      : schedule_(schedule), stages_(stages), ranks_(std::ssize(schedule)), next_(ranks_), moved_(ranks_) {}

  bool finishes() {
    for (bool progressed = true; progressed;) {
      progressed = false;
      for (int64_t rank = 0; rank < ranks_; ++rank) {
        while (current(rank) != nullptr && advance(rank, progressed)) progressed = true;
      }
    }
    for (int64_t rank = 0; rank < ranks_; ++rank) {
      if (current(rank) != nullptr) return false;
    }
    return true;
  }

  // Of the passes that were done, by kind.
  std::map<Kind, int64_t> counts;

 private:
  const Action* current(int64_t rank) const {
    return next_[rank] < schedule_[rank].size() ? &schedule_[rank][next_[rank]] : nullptr;
  }

  bool advance(int64_t rank, bool& progressed) {
    const Action& action = *current(rank);
    if (action.kind == Kind::kExchange) {
      for (const Message& message : action.sends) progressed = try_to_send(rank, message) || progressed;
      if (moved_[rank].size() < action.sends.size() + action.receives.size()) return false;
      moved_[rank].clear();
    } else {
      compute(rank, action);
    }
    ++next_[rank];
    return true;
  }

  bool try_to_send(int64_t rank, const Message& message) {
    const int64_t peer = message.stage % ranks_;
    if (moved_[rank].contains(message) || current(peer) == nullptr) return false;
    for (const Message& awaited : current(peer)->receives) {
      if (awaited.sending_stage() % ranks_ != rank || moved_[peer].contains(awaited)) continue;
      EXPECT_TRUE(awaited == message) << "a message would land in another's buffer";
      EXPECT_TRUE(made_.contains(message));
      moved_[rank].insert(message);
      moved_[peer].insert(awaited);
      arrived_.insert(awaited);
      return true;
    }
    return false;
  }

  void compute(int64_t rank, const Action& action) {
    ++counts[action.kind];
    EXPECT_EQ(action.stage % ranks_, rank);
    EXPECT_EQ(action.micro_batch, (done_[{action.stage, action.kind}]++));
    if (action.kind != Kind::kForward) {
      EXPECT_LT(action.micro_batch,
                (done_[{action.stage,
                        action.kind == Kind::kBackwardWeight ? Kind::kBackwardInput : Kind::kForward}]));
    }
    if (action.kind == Kind::kBackwardWeight) return;
    const bool is_gradient = action.kind != Kind::kForward;
    if (action.stage != (is_gradient ? stages_ - 1 : 0))
      EXPECT_TRUE(arrived_.contains({action.micro_batch, action.stage, is_gradient}));
    made_.insert({action.micro_batch, action.stage + (is_gradient ? -1 : 1), is_gradient});
  }

  const Actions& schedule_;
  int64_t stages_, ranks_;
  std::vector<size_t> next_;
  std::vector<std::set<Message>> moved_;  // of each rank's current exchange
  std::set<Message> made_, arrived_;
  std::map<std::pair<int64_t, Kind>, int64_t> done_;
};

TEST(Schedule, NoneDeadlocksUpTo64Stages) {
  std::mt19937 random(1);
  for (int64_t ranks = 1; ranks <= 64; ++ranks) {
    for (int64_t chunks = 1; ranks * chunks <= 64; chunks += 1 + chunks / 4) {
      const Schedule plain = chunks == 1 ? Schedule::kOneFOneB : Schedule::kInterleaved;
      for (const auto& [kind, training] :
           {std::pair(plain, true), {Schedule::kZeroBubble, true}, {plain, false}}) {
        const Mesh mesh({.pipeline = ranks, .schedule = kind, .chunks = chunks});
        const auto micro_batches =
            static_cast<int64_t>(1 + random() % (random() % 4 == 0 ? 2 * ranks + 3 : 7));
        const Actions schedule = make_schedule(mesh, micro_batches, training);
        StrictRun run(schedule, mesh.stages());
        ASSERT_TRUE(run.finishes()) << mesh.describe() << ", " << micro_batches;
        const int64_t passes = mesh.stages() * micro_batches;
        EXPECT_EQ(run.counts[Kind::kForward], passes);
        EXPECT_EQ(run.counts[Kind::kBackward] + run.counts[Kind::kBackwardWeight], training ? passes : 0);
      }
    }
  }
}

TEST(Schedule, TheStrictRunFindsADeadlock) {
  Actions schedule = make_schedule(Mesh({.pipeline = 2}), 4);
  // The first rank now wants its first gradient before it sends its first activation.
  std::vector<Action>& first = schedule[0];
  const auto receives =
      std::ranges::find_if(first, [](const Action& action) { return !action.receives.empty(); });
  first.insert(first.begin(), Action{.kind = Kind::kExchange, .receives = receives->receives});
  EXPECT_FALSE(StrictRun(schedule, 2).finishes());
}

// How long a step takes if a forward pass and each half of a backward pass take one unit, and messages none.
int64_t duration(const Mesh& mesh, int64_t micro_batches) {
  const Actions schedule = make_schedule(mesh, micro_batches);
  std::map<Message, int64_t> ready;
  int64_t longest = 0;
  for (int64_t before = -1; before != longest || ready.empty();) {
    before = longest;
    for (int repeat = 0; repeat < 4 * mesh.stages(); ++repeat) {
      for (const std::vector<Action>& actions : schedule) {
        int64_t now = 0;
        for (const Action& action : actions) {
          if (action.kind == Kind::kExchange) continue;
          const bool back = action.kind != Kind::kForward;
          if (action.kind != Kind::kBackwardWeight)
            now = std::max(now, ready[{action.micro_batch, action.stage, back}]);
          now += action.kind == Kind::kBackward ? 2 : 1;
          if (action.kind != Kind::kBackwardWeight)
            ready[{action.micro_batch, action.stage + (back ? -1 : 1), back}] = now;
        }
        longest = std::max(longest, now);
      }
    }
  }
  return longest;
}

// The papers give (p - 1)(F + B + W) for 1F1B, that of a chunk for interleaving, and (p - 1)(F + B - W) for
// ZB-H1.
TEST(Schedule, BubblesAreThosePublished) {
  constexpr int64_t kBatches = 8;
  EXPECT_EQ(duration(Mesh({.pipeline = 4}), kBatches), 3 * kBatches + 3 * 3);
  EXPECT_EQ(duration(Mesh({.pipeline = 4, .schedule = Schedule::kInterleaved, .chunks = 3}), kBatches),
            3 * 3 * kBatches + 3 * 3);
  EXPECT_EQ(duration(Mesh({.pipeline = 4, .schedule = Schedule::kZeroBubble}), kBatches), 3 * kBatches + 3);
}

}  // namespace
}  // namespace keel
