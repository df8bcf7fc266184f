// Tells, from the heartbeats of ranks whose answer is overdue, whether one has stopped and which.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "supervise/launch/failure.h"
#include "supervise/launch/parent_protocol.h"

namespace keel {

struct HangLimits {
  double stopped_seconds = 10;  // for a process that a signal has stopped
  double silent_seconds = 60;   // for one that shows no life, or whose host does not answer
  double stuck_seconds = 600;   // for no rank to make any progress

  static HangLimits for_steps_of(double seconds);
};

// Times are in seconds from when the watch began.
class HangWatch {
 public:
  // `is_job_suspended` is asked when all ranks have stood still for long.
  HangWatch(int64_t ranks, const HangLimits& limits, std::function<bool()> is_job_suspended)
      : limits_(limits), ranks_(ranks), is_job_suspended_(std::move(is_job_suspended)) {}

  void hear(int64_t rank, const HeartbeatSample& sample, double now);
  // The message lacks its subject if a rank is named. Call it often: a gap means that this process was
  // suspended.
  std::optional<Failure> judge(double now);

 private:
  struct Rank {
    HeartbeatSample sample;
    double heard_at = 0;
    double beat_at = 0;
  };

  bool are_all_still(double now) const;
  std::optional<Failure> judge_standstill(double now);

  HangLimits limits_;
  std::vector<Rank> ranks_;
  std::function<bool()> is_job_suspended_;
  bool was_suspended_ = false;
  double still_since_ = 0;
  double progress_at_ = 0;
  double judged_at_ = 0;
  double lenient_until_ = 0;
};

}  // namespace keel
