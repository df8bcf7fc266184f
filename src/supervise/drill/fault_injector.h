// Injects faults into a run, on whichever hosts its ranks are. The run's own watches are told nothing.
#pragma once

#include <map>
#include <random>

#include "base/units.h"
#include "supervise/launch/worker_client.h"

namespace keel {

// Weights by kind: "kill", "freeze", "slow", "flip", "glitch", "break" and "damage".
using FaultMix = std::map<std::string, double>;

// "kill:3,freeze"; "meta" is the mix of Llama 3's interruptions.
FaultMix parse_fault_mix(const std::string& text);

struct Injection {
  std::string kind;
  int64_t rank = 0;
  int64_t step = 0;  // that was about to start
  double time = 0;   // since 1970
};

class FaultInjector {
 public:
  // The first fault comes after half of `every_seconds`.
  FaultInjector(RunFolder run, FaultMix mix, double every_seconds, uint64_t seed);

  bool is_due() const {
    return seconds() >= every_seconds_ * (static_cast<double>(injections_.size()) + 0.5);
  }
  // The ranks have paused before `step`, and the fault strikes at some moment within it.
  void inject_if_due(WorkerClient& workers, int64_t step, double step_seconds);
  const std::vector<Injection>& injections() const { return injections_; }
  // Since the first step.
  double seconds() const { return since_start_ ? since_start_->seconds() : 0; }

 private:
  std::string draw_kind();
  // False if it cannot be done yet.
  bool inject(WorkerClient& workers, const std::string& kind, int64_t rank, double delay_seconds);
  bool damage_checkpoint();

  RunFolder run_;
  FaultMix mix_;
  double every_seconds_;
  std::mt19937_64 random_;
  std::string next_kind_;
  std::optional<Stopwatch> since_start_;
  std::vector<Injection> injections_;
};

}  // namespace keel
