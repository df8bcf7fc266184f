#include "core/layout/schedule.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "core/base/error.h"
#include "core/base/units.h"

namespace keel {
namespace {

using Kind = Action::Kind;

// One forward, one backward, after a warm-up of forwards (Narayanan et al., arXiv 2104.04473). With chunks,
// as many micro-batches as there are ranks go through a chunk together. A last group that is not full is
// ordered as if it were.
std::vector<Action> alternate_passes(const Mesh& mesh, int64_t rank, int64_t micro_batches, bool training) {
  const int64_t ranks = mesh.size(Axis::kPipeline);
  const int64_t chunks = mesh.parallel().chunks;
  const int64_t passes = round_up(micro_batches, ranks) * chunks;
  const int64_t later_ranks = ranks - 1 - rank;
  const int64_t warm_up = chunks == 1 ? later_ranks : 2 * later_ranks + (chunks - 1) * ranks;
  std::vector<Action> order;
  const auto add = [&](Kind kind, int64_t pass) {
    const int64_t micro_batch = pass / (ranks * chunks) * ranks + pass % ranks;
    const int64_t turn = pass / ranks % chunks;
    const int64_t chunk = kind == Kind::kForward ? turn : chunks - 1 - turn;
    if (pass >= 0 && micro_batch < micro_batches) order.push_back({kind, micro_batch, chunk * ranks + rank});
  };
  for (int64_t pass = 0; pass < passes + warm_up; ++pass) {
    add(Kind::kForward, pass);
    if (training) add(Kind::kBackward, pass - warm_up);
  }
  return order;
}

// ZB-H1 (Qi et al., arXiv 2401.10241): rank r puts off r weight gradients, which then fill its wait at the
// end. No rank holds more micro-batches than the first does under 1F1B.
std::vector<Action> put_off_weights(const std::vector<Action>& order, int64_t rank) {
  std::vector<Action> result;
  std::deque<Action> waiting;
  for (Action action : order) {
    if (action.kind == Kind::kBackward) {
      action.kind = Kind::kBackwardInput;
      waiting.push_back({Kind::kBackwardWeight, action.micro_batch, action.stage});
    }
    result.push_back(action);
    if (std::ssize(waiting) > rank) {
      result.push_back(waiting.front());
      waiting.pop_front();
    }
  }
  result.insert(result.end(), waiting.begin(), waiting.end());
  return result;
}

// The message that an action takes (`offset` 0) or makes (1).
std::optional<Message> message_of(const Action& action, int64_t offset, int64_t stages) {
  const bool is_gradient = action.kind != Kind::kForward;
  const Message message{action.micro_batch, action.stage + (is_gradient ? -offset : offset), is_gradient};
  const Range all{0, stages};
  if (action.kind == Kind::kBackwardWeight || !all.contains(message.stage) ||
      !all.contains(message.sending_stage()))
    return {};
  return message;
}

struct Timing {
  std::vector<std::vector<int64_t>> ends;  // of each rank's actions
  std::map<Message, int64_t> ready;
};

// Plays the orders through, with a whole backward pass taking twice as long as anything else.
Timing play(const std::vector<std::vector<Action>>& orders, int64_t stages) {
  Timing timing{std::vector<std::vector<int64_t>>(orders.size())};
  for (bool finished = false; !finished;) {
    bool moved = false;
    finished = true;
    for (size_t rank = 0; rank < orders.size(); ++rank) {
      std::vector<int64_t>& ends = timing.ends[rank];
      for (; ends.size() < orders[rank].size(); moved = true) {
        const Action& action = orders[rank][ends.size()];
        const std::optional<Message> input = message_of(action, 0, stages);
        if (input && !timing.ready.contains(*input)) break;
        const int64_t start = std::max(ends.empty() ? 0 : ends.back(), input ? timing.ready[*input] : 0);
        ends.push_back(start + (action.kind == Kind::kBackward ? 2 : 1));
        if (const std::optional<Message> output = message_of(action, 1, stages))
          timing.ready[*output] = ends.back();
      }
      finished = finished && ends.size() == orders[rank].size();
    }
    if (!moved && !finished) fail("the pipeline's order of passes cannot be played through");
  }
  return timing;
}

}  // namespace

std::vector<std::vector<Action>> make_schedule(const Mesh& mesh, int64_t micro_batches, bool training) {
  const int64_t ranks = mesh.size(Axis::kPipeline);
  std::vector<std::vector<Action>> orders;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    orders.push_back(alternate_passes(mesh, rank, micro_batches, training));
    if (mesh.parallel().schedule == "zero-bubble") orders.back() = put_off_weights(orders.back(), rank);
  }

  // Both sides exchange a message at the moment that it is ready in the play-through. Every rank's exchanges
  // are thus in the order of one clock, and the earliest one that is outstanding can always complete.
  const Timing timing = play(orders, mesh.stages());
  std::vector<std::map<int64_t, Action>> exchanges(ranks);
  for (const auto& [message, time] : timing.ready) {
    const auto exchange = [&, time = time](int64_t stage) -> Action& {
      return exchanges[stage % ranks].try_emplace(time, Action{Kind::kExchange}).first->second;
    };
    exchange(message.sending_stage()).sends.push_back(message);
    exchange(message.stage).receives.push_back(message);
  }

  std::vector<std::vector<Action>> schedule(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    auto next = exchanges[rank].begin();
    const auto add_exchanges_before = [&](int64_t time) {
      for (; next != exchanges[rank].end() && next->first < time; ++next)
        schedule[rank].push_back(next->second);
    };
    for (size_t i = 0; i < orders[rank].size(); ++i) {
      add_exchanges_before(timing.ends[rank][i]);
      schedule[rank].push_back(orders[rank][i]);
    }
    add_exchanges_before(INT64_MAX);
  }
  return schedule;
}

int64_t count_micro_batches(const Mesh& mesh, int64_t global_batch, int64_t micro_batch) {
  return ceil_div(ceil_div(global_batch, mesh.size(Axis::kData)), micro_batch);
}

}  // namespace keel
