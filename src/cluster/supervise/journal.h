// Keeps a run's metrics, events and status while it is supervised.
#pragma once

#include <map>
#include <string>

#include "core/base/json.h"
#include "core/base/units.h"
#include "core/run/json_log.h"
#include "core/run/results.h"
#include "core/run/run_status.h"

namespace keel {

// The sources' scores, as in the eval events, by step.
using Validations = std::map<int64_t, Json>;

// Those that are stored, up to `step`. For the holder of the run's lock.
Validations read_validations(const RunFolder& run, int64_t step);

class Journal {
 public:
  // The run goes on after `step`, having trained on `tokens`. Metrics of later steps are dropped, as those
  // are redone.
  Journal(RunFolder run, int64_t step, int64_t tokens, int64_t steps, std::vector<RankStatus> ranks,
          Stopwatch since_start);

  const RunStatus& status() const { return status_; }
  int64_t tokens() const { return tokens_; }
  const Validations& validations() const { return validations_; }

  // Records the next step.
  void add_step(const StepResult& result, double seconds);
  void add_validation(const std::vector<SetScore>& scores);
  void add_event(const std::string& kind, const Json& details = Json::object());
  // Before a checkpoint, which must not outlive the metrics of its steps.
  void sync() const;
  void end(const std::string& state, const std::string& reason = {});

 private:
  void write_status();

  RunFolder run_;
  RunStatus status_;
  int64_t tokens_;
  double earlier_seconds_;
  Stopwatch since_start_;
  Stopwatch since_status_;
  Validations validations_;
  JsonLog metrics_;
  JsonLog events_;
};

}  // namespace keel
