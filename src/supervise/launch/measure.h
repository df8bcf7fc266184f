// Times operations on ranks that are started for the purpose.
#pragma once

#include "supervise/launch/worker_client.h"

namespace keel {

// Each figure is the median of a few tries, in seconds. All ranks work at once, as they do in training.
class Measurer {
 public:
  // As for Ranks; `device.threads` may be 0.
  Measurer(int64_t ranks, const std::vector<Host>& hosts, const DeviceRequest& device);

  WorkerClient& workers() { return workers_; }
  // The forward product of a linear layer and its two gradients, 6 * tokens * inputs * outputs FLOP, on each
  // rank.
  std::vector<double> time_linear(int64_t tokens, int64_t inputs, int64_t outputs);
  // Reading `bytes` and writing as many, on each rank.
  std::vector<double> time_copy(int64_t bytes);
  // "all-reduce", "reduce-scatter" or "all-gather" of a whole tensor of `bytes`, over all ranks.
  double time_collective(const std::string& kind, int64_t bytes);
  // Each rank sends `bytes` to its partner and receives as many. One whose partner is -1 rests, and gets 0.
  std::vector<double> time_exchange(const std::vector<int64_t>& partners, int64_t bytes);
  // Forms one group of all ranks, unless that is done.
  void join();

 private:
  WorkerClient workers_;
  bool has_joined_ = false;
};

}  // namespace keel
