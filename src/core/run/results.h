// What a worker measures, and how it is asked to sample.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/json_fwd.h"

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

struct RankResult {
  RankTimes times;
  int64_t peak_tensor_bytes = 0;  // since the worker started; 0 if the device does not tell
};

struct StepResult {
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t tokens = 0;
  std::vector<RankResult> ranks;  // a worker gives only its own
};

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
