#include "hardware/failures.h"

#include <cmath>

namespace keel {

double FailureModel::mtbf_seconds(int64_t devices) const {
  const double rate = device_mtbf_hours > 0 ? static_cast<double>(devices) / (device_mtbf_hours * 3600) : 0;
  return rate > 0 ? 1 / rate : INFINITY;
}

double checkpoint_interval_seconds(double mtbf_seconds, double save_seconds) {
  if (std::isinf(mtbf_seconds) || save_seconds >= 2 * mtbf_seconds) return mtbf_seconds;
  const double ratio = save_seconds / (2 * mtbf_seconds);
  return std::sqrt(2 * save_seconds * mtbf_seconds) * (1 + std::sqrt(ratio) / 3 + ratio / 9) - save_seconds;
}

double effective_time(double mtbf_seconds, double interval_seconds, double save_seconds,
                      double restart_seconds) {
  if (std::isinf(interval_seconds)) return std::isinf(mtbf_seconds) ? 1 : 0;
  const double period = interval_seconds + save_seconds;
  // Checkpoints that cost nothing are taken all the time, and only restarts are lost.
  if (period <= 0) return std::exp(-restart_seconds / mtbf_seconds);
  if (std::isinf(mtbf_seconds)) return interval_seconds / period;
  return interval_seconds /
         (mtbf_seconds * std::exp(restart_seconds / mtbf_seconds) * std::expm1(period / mtbf_seconds));
}

}  // namespace keel
