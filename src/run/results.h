// What a worker measures, and how it is asked to sample.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <cmath>
#include "base/json_fwd.h"

namespace keel {

struct TraceSpan {
  std::string name;
  double start_seconds = 0;  // since 1970
  double seconds = 0;
};

// Where one rank's time went in a step.
struct RankTimes {
  double compute_seconds = 0;
  double communication_seconds = 0;       // waiting for collectives, which includes waiting for slower peers
  double data_communication_seconds = 0;  // the part of that along the data axis
  double bubble_seconds = 0;              // waiting for other pipeline stages
  std::vector<TraceSpan> spans;
};

// What a GPU says of itself; -1 where it does not.
struct DeviceHealth {
  double celsius = -1;
  double watts = -1;
  int64_t corrected_ecc_errors = -1;  // since its driver was loaded
  int64_t uncorrected_ecc_errors = -1;
};

struct RankResult {
  RankTimes times;
  int64_t peak_tensor_bytes = 0;  // since the worker started
  // The squared norm of this rank's gradients before they met other replicas'. Of a step that was done twice,
  // it tells whose arithmetic differed.
  double witness = 0;
  DeviceHealth health;
};

// A step is applied only if its loss and gradient norm are finite and within the limits.
struct StepRequest {
  int64_t step = 0;
  double highest_loss = INFINITY;
  double highest_norm = INFINITY;
  bool is_trial = false;  // computed deterministically, and never applied
  bool traced = false;
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t tokens = 0;
  bool is_within_limits = false;
  std::vector<RankResult> ranks;  // a worker gives only its own
};

// The outcome of one of a rank's tests of itself.
struct Check {
  std::string name;
  bool ok = false;
  std::string detail;
};

Json to_json(const std::vector<Check>& checks);
std::vector<Check> checks_from_json(const Json& value);
Json to_json(const StepRequest& request);
StepRequest step_request_from_json(const Json& value);
Json to_json(const StepResult& result);
StepResult step_result_from_json(const Json& value);

struct SetScore {
  std::string name;
  int64_t documents = 0;
  int64_t text_bytes = 0;  // 0 if unknown
  int64_t labels = 0;
  double loss_sum = 0;

  // NaN if there are no labels.
  double loss() const { return loss_sum / static_cast<double>(labels); }
};

// name, documents, tokens, loss, perplexity and bits_per_byte; a figure that does not exist is null.
Json to_json(const SetScore& score);
// Such a figure for a table.
std::string format_figure(const Json& figure, int decimals);

// Applied in this order, as in transformers.
struct Sampling {
  double temperature = 1;  // 0 takes the likeliest token
  int64_t top_k = 0;       // keeps this many tokens; 0 for all
  double top_p = 1;        // keeps the fewest tokens that are together this likely
};

}  // namespace keel
