#include "plan/scaling.h"

#include <cmath>

namespace keel {

std::vector<ScalingPoint> scaling_curve(const Platform& platform, const PlanRequest& request, bool is_weak) {
  std::vector<ScalingPoint> points;
  for (int doublings = -4; doublings <= 3; ++doublings) {
    const double devices = std::ldexp(request.devices, doublings);
    const double batch = std::ldexp(request.global_batch, is_weak ? doublings : 0);
    if (devices != std::floor(devices) || !can_plan_for(platform.cluster, devices) || batch < 1 ||
        batch > kMostPlannedSize)
      continue;
    PlanRequest scaled = request;
    scaled.devices = devices;
    scaled.global_batch = std::llround(batch);
    scaled.fixed.data.reset();
    const std::vector<Candidate> ranked = rank_layouts(platform, scaled);
    if (fitting(ranked).empty()) continue;
    const double rate =
        static_cast<double>(scaled.global_batch * request.seq_len) / ranked.front().step_seconds;
    ScalingPoint& point = points.emplace_back(ScalingPoint{scaled.global_batch, ranked.front(), rate});
    point.efficiency =
        rate / devices / (points.front().tokens_per_second / points.front().best.layout.ranks());
  }
  return points;
}

}  // namespace keel
