// Plays the engine's order of passes through, to see when each ends and which messages a rank then holds.
#pragma once

#include <vector>

#include "layout/schedule.h"

namespace keel {

// How long one stage's passes take. A whole backward pass takes both halves.
struct PassTimes {
  double forward = 1;
  double input = 1;
  double weight = 1;
};

class PipelineClock {
 public:
  PipelineClock(const std::vector<std::vector<Pass>>& orders, const std::vector<PassTimes>& stages,
                int64_t micro_batches);

  // When the last pass ends.
  double end() const { return end_; }
  // Of any pass but one for the weights' gradients alone.
  double end_of(const Pass& pass) const { return ends_[index_of(pass)]; }
  // For each pass of a rank, the messages that it has received less those that it has sent and freed, as the
  // pass starts. make_schedule times its exchanges by a clock on which all PassTimes are 1.
  std::vector<int64_t> message_balances(const std::vector<Pass>& order) const;

 private:
  // A micro-batch takes a turn at each stage on its way forward, and another on its way back.
  int64_t turn_of(const Pass& pass) const;
  size_t index_of(const Pass& pass) const { return 2 * stages_ * pass.micro_batch + turn_of(pass); }

  int64_t stages_;
  std::vector<double> ends_;  // of each turn of each micro-batch
  double end_ = 0;
};

}  // namespace keel
