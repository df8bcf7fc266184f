// A run's metrics.jsonl as columns, read quickly enough for millions of steps.
#pragma once

#include <cstdint>
#include <vector>

#include "base/path.h"

namespace keel {

// All columns are equally long. A figure that a line lacks is NaN.
struct StepTable {
  using Column = std::vector<double>;
  Column step, tokens, loss, grad_norm, lr, tokens_per_second, mfu;
  // Sums over the steps.
  double seconds = 0;
  double compute_seconds = 0;
  double communication_seconds = 0;
  double bubble_seconds = 0;
  int64_t damaged_lines = 0;  // which are left out

  // The tokens that the run had trained on after a step; 0 if it has none.
  double tokens_at(double wanted_step) const;
};

// A missing file has no steps, and an unfinished last line is not one.
StepTable read_step_table(const Path& metrics);

}  // namespace keel
