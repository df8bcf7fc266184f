// The learning rate's schedules.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/units.h"
#include "recipe/recipe.h"

namespace keel {

double learning_rate(const OptimizerRecipe& optimizer, int64_t step, int64_t total_steps) {
  if (step < optimizer.warmup_steps) {
    return optimizer.lr * static_cast<double>(step) / static_cast<double>(optimizer.warmup_steps);
  }
  int64_t last_full_step = optimizer.warmup_steps;
  if (optimizer.schedule == RateSchedule::kWsd) {
    const int64_t decay_steps = optimizer.decay_steps.value_or(ceil_div(total_steps, 10));
    last_full_step = std::max(last_full_step, total_steps - decay_steps);
  }
  if (optimizer.schedule == RateSchedule::kConstant || step <= last_full_step) return optimizer.lr;
  if (step >= total_steps) return optimizer.min_lr;

  const double done =
      static_cast<double>(step - last_full_step) / static_cast<double>(total_steps - last_full_step);
  const double left =
      optimizer.schedule == RateSchedule::kCosine ? (1 + std::cos(std::numbers::pi * done)) / 2 : 1 - done;
  return optimizer.min_lr + (optimizer.lr - optimizer.min_lr) * left;
}

}  // namespace keel
