#include "supervise/watch/straggler_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace keel {

StragglerWatch::StragglerWatch(const Mesh& mesh, int64_t global_batch, double ratio)
    : peers_(mesh.stride(Axis::kPipeline)), ratio_(ratio) {
  for (int64_t rank = 0; rank < mesh.ranks(); ++rank) {
    ranks_.push_back(
        {even_share(global_batch, mesh.size(Axis::kData), Mesh(mesh.layout(), rank).index(Axis::kData))
             .count});
  }
}

std::optional<Failure> StragglerWatch::add(const std::vector<RankResult>& ranks) {
  constexpr int64_t kLeastSteps = 8;
  constexpr double kLeastSeconds = 5;
  std::vector<double> costs;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const double seconds = ranks[i].times.compute_seconds - ranks[i].times.routed_seconds;
    ranks_[i].fastest_seconds = std::min(ranks_[i].fastest_seconds, seconds);
    // A rank with no sequences is no measure for the others.
    costs.push_back(
        ranks_[i].sequences == 0
            ? INFINITY
            : seconds / (peers_ > 1 ? static_cast<double>(ranks_[i].sequences) : ranks_[i].fastest_seconds));
  }

  std::optional<Failure> found;
  const int64_t group = peers_ > 1 ? peers_ : std::ssize(costs);
  for (int64_t first = 0; first < std::ssize(costs); first += group) {
    std::vector<double> sorted(costs.begin() + first, costs.begin() + first + group);
    std::erase(sorted, INFINITY);
    const auto median = sorted.begin() + (std::ssize(sorted) - 1) / 2;
    std::ranges::nth_element(sorted, median);
    const double usual = *median;
    for (int64_t index = first; index < first + group; ++index) {
      Rank& rank = ranks_[index];
      if (rank.sequences == 0 || !(costs[index] > ratio_ * usual)) {
        rank = {rank.sequences, rank.fastest_seconds};
        continue;
      }
      rank.slow_seconds += ranks[index].times.compute_seconds;
      if (++rank.slow_steps < kLeastSteps || rank.slow_seconds < kLeastSeconds || found ||
          std::exchange(rank.is_named, true))
        continue;
      found = {
          "straggler", index,
          fmt::format("takes {:.1f} times as long to compute as its peers, and has been slow for {} steps",
                      costs[index] / usual, rank.slow_steps)};
      // A GPU slows itself down from about here.
      if (constexpr double kHot = 85; ranks[index].health.celsius >= kHot)
        found->component = "GPU Thermal Interface + Sensor";
    }
  }
  return found;
}

}  // namespace keel
