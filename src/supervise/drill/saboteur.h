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

class Saboteur {
 public:
  // The first fault comes after half of `every_seconds`.
  Saboteur(RunFolder run, FaultMix mix, double every_seconds, uint64_t seed);

  // Injects a fault if one is due. It strikes at some moment within the next step.
  void before_step(WorkerClient& workers, int64_t step);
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
  Stopwatch since_step_;
  std::vector<Injection> injections_;
};

}  // namespace keel
