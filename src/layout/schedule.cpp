#include "layout/schedule.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>

#include "base/units.h"
#include "layout/pipeline_clock.h"

namespace keel {
namespace {

using Kind = Action::Kind;

// One forward, one backward, after a warm-up of forwards (Narayanan et al., arXiv 2104.04473). With chunks,
// as many micro-batches as there are ranks go through a chunk together. A last group that is not full is
// ordered as if it were.
std::vector<Pass> alternate_passes(const Mesh& mesh, int64_t rank, int64_t micro_batches, bool training) {
  const int64_t ranks = mesh.size(Axis::kPipeline);
  const int64_t chunks = mesh.layout().chunks;
  const int64_t passes = round_up(micro_batches, ranks) * chunks;
  const int64_t later_ranks = ranks - 1 - rank;
  const int64_t warm_up = chunks == 1 ? later_ranks : 2 * later_ranks + (chunks - 1) * ranks;
  std::vector<Pass> order;
  order.reserve(2 * micro_batches * chunks);
  const auto add = [&](Kind kind, int64_t pass) {
    const int64_t micro_batch = pass / (ranks * chunks) * ranks + pass % ranks;
    const int64_t turn = pass / ranks % chunks;
    // The backward passes take the chunks the other way round.
    const int64_t chunk = kind == Kind::kForward ? turn : chunks - 1 - turn;
    if (micro_batch < micro_batches) order.push_back({kind, micro_batch, chunk * ranks + rank});
  };
  for (int64_t pass = 0; pass < passes + warm_up; ++pass) {
    if (pass < passes) add(Kind::kForward, pass);
    if (training && pass >= warm_up) add(Kind::kBackward, pass - warm_up);
  }
  return order;
}

// ZB-H1 (Qi et al., arXiv 2401.10241): rank r puts off r weight gradients, which then fill its wait at the
// end. No rank holds more micro-batches than the first does under 1F1B.
std::vector<Pass> defer_weights(const std::vector<Pass>& order, int64_t rank) {
  std::vector<Pass> result;
  result.reserve(order.size() * 3 / 2);
  std::deque<Pass> waiting;
  for (Pass pass : order) {
    if (pass.kind == Kind::kBackward) {
      pass.kind = Kind::kBackwardInput;
      waiting.push_back({Kind::kBackwardWeight, pass.micro_batch, pass.stage});
    }
    result.push_back(pass);
    if (std::ssize(waiting) > rank) {
      result.push_back(waiting.front());
      waiting.pop_front();
    }
  }
  result.insert(result.end(), waiting.begin(), waiting.end());
  return result;
}

}  // namespace

std::vector<std::vector<Pass>> order_passes(const Mesh& mesh, int64_t micro_batches, bool training) {
  std::vector<std::vector<Pass>> orders;
  for (int64_t rank = 0; rank < mesh.size(Axis::kPipeline); ++rank) {
    orders.push_back(alternate_passes(mesh, rank, micro_batches, training));
    if (mesh.layout().schedule == Schedule::kZeroBubble) orders.back() = defer_weights(orders.back(), rank);
  }
  return orders;
}

std::vector<std::vector<Action>> make_schedule(const Mesh& mesh, int64_t micro_batches, bool training) {
  const int64_t ranks = mesh.size(Axis::kPipeline);
  const std::vector<std::vector<Pass>> orders = order_passes(mesh, micro_batches, training);

  // Both sides exchange a message at the moment that it is ready in the play-through. Every rank's exchanges
  // are thus in the order of one clock, and the earliest one that is outstanding can always complete.
  const PipelineClock clock(orders, std::vector<PassTimes>(mesh.stages()), micro_batches);
  std::map<Message, double> ready;
  for (const std::vector<Pass>& order : orders) {
    for (const Pass& pass : order) {
      const bool is_gradient = pass.kind != Kind::kForward;
      const Message output{pass.micro_batch, pass.stage + (is_gradient ? -1 : 1), is_gradient};
      if (pass.kind != Kind::kBackwardWeight && Range{0, mesh.stages()}.contains(output.stage))
        ready[output] = clock.end_of(pass);
    }
  }
  std::vector<std::map<double, Action>> exchanges(ranks);
  for (const auto& [message, time] : ready) {
    const auto exchange = [&, time = time](int64_t stage) -> Action& {
      return exchanges[stage % ranks].try_emplace(time, Action{Kind::kExchange}).first->second;
    };
    exchange(message.sending_stage()).sends.push_back(message);
    exchange(message.stage).receives.push_back(message);
  }

  std::vector<std::vector<Action>> schedule(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    auto next = exchanges[rank].begin();
    const auto add_exchanges_before = [&](double time) {
      for (; next != exchanges[rank].end() && next->first < time; ++next)
        schedule[rank].push_back(next->second);
    };
    double end = 0;
    for (const Pass& pass : orders[rank]) {
      end = pass.kind == Kind::kBackwardWeight ? end + PassTimes().weight : clock.end_of(pass);
      add_exchanges_before(end);
      schedule[rank].push_back({pass.kind, pass.micro_batch, pass.stage});
    }
    add_exchanges_before(INFINITY);
  }
  return schedule;
}

int64_t count_micro_batches(const Mesh& mesh, int64_t global_batch, int64_t micro_batch) {
  return ceil_div(ceil_div(global_batch, mesh.size(Axis::kData)), micro_batch);
}

}  // namespace keel
