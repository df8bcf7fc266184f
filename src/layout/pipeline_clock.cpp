#include "layout/pipeline_clock.h"

#include <algorithm>

#include "base/error.h"

namespace keel {

PipelineClock::PipelineClock(const std::vector<std::vector<Pass>>& orders,
                             const std::vector<PassTimes>& stages, int64_t micro_batches)
    : stages_(std::ssize(stages)), ends_(2 * stages_ * micro_batches, -1) {
  std::vector<size_t> next(orders.size());
  std::vector<double> clocks(orders.size());
  const auto advance = [&](size_t rank) {
    const size_t first = next[rank];
    for (; next[rank] < orders[rank].size(); ++next[rank]) {
      const Pass& pass = orders[rank][next[rank]];
      const PassTimes& times = stages[pass.stage];
      if (pass.kind == Action::Kind::kBackwardWeight) {
        clocks[rank] += times.weight;
        continue;
      }
      const double ready = turn_of(pass) == 0 ? 0 : ends_[index_of(pass) - 1];
      if (ready < 0) break;
      const double time = pass.kind == Action::Kind::kForward
                              ? times.forward
                              : times.input + (pass.kind == Action::Kind::kBackward ? times.weight : 0);
      ends_[index_of(pass)] = clocks[rank] = std::max(clocks[rank], ready) + time;
    }
    return next[rank] > first;
  };
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t rank = 0; rank < orders.size(); ++rank) moved |= advance(rank);
    for (size_t rank = orders.size(); rank-- > 0;) moved |= advance(rank);
  }
  for (size_t rank = 0; rank < orders.size(); ++rank) {
    if (next[rank] < orders[rank].size()) fail("the pipeline's order of passes deadlocks");
  }
  end_ = std::ranges::max(clocks);
}

int64_t PipelineClock::turn_of(const Pass& pass) const {
  return pass.kind == Action::Kind::kForward ? pass.stage : 2 * stages_ - 1 - pass.stage;
}

std::vector<int64_t> PipelineClock::message_balances(const std::vector<Pass>& order) const {
  const auto receives = [&](const Pass& pass) {
    return pass.kind != Action::Kind::kBackwardWeight && turn_of(pass) % stages_ != 0;
  };
  std::vector<double> arrivals;
  std::vector<double> departures;
  for (const Pass& pass : order) {
    if (receives(pass)) arrivals.push_back(ends_[index_of(pass) - 1]);
    if (pass.kind != Action::Kind::kBackwardWeight && (turn_of(pass) + 1) % stages_ != 0)
      departures.push_back(ends_[index_of(pass)]);
  }
  std::ranges::sort(arrivals);

  std::vector<int64_t> balances;
  balances.reserve(order.size());
  int64_t received = 0;
  int64_t freed = 0;
  double end = 0;
  for (const Pass& pass : order) {
    end = pass.kind == Action::Kind::kBackwardWeight ? end + 1 : ends_[index_of(pass)];
    // There is room for what arrives during the pass, and what was sent stays until a later message is
    // awaited.
    while (received < std::ssize(arrivals) && arrivals[received] < end) ++received;
    while (receives(pass) && freed < std::ssize(departures) && departures[freed] <= ends_[index_of(pass) - 1])
      ++freed;
    balances.push_back(received - freed);
  }
  return balances;
}

}  // namespace keel
