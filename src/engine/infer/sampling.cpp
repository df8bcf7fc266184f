#include "engine/infer/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace keel {

int32_t choose_token(std::span<const float> logits, const Sampling& sampling, double draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail("the model's logits are not finite; its weights are damaged, or training diverged");
  }
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int64_t kept = sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(ids)) : std::ssize(ids);
  if (kept < std::ssize(ids) || sampling.top_p < 1) {
    const auto likelier = [&](int32_t a, int32_t b) {
      return std::pair(logits[a], b) > std::pair(logits[b], a);
    };
    std::ranges::nth_element(ids, ids.begin() + kept - 1, likelier);
    ids.resize(kept);
    std::ranges::sort(ids, likelier);
  }

  std::vector<double> totals;
  totals.reserve(kept);
  double total = 0;
  for (const int32_t id : ids)
    totals.push_back(total += std::exp((logits[id] - *best) / sampling.temperature));
  const auto last = std::ranges::lower_bound(totals, sampling.top_p * total);
  return ids[std::upper_bound(totals.begin(), last, draw * *last) - totals.begin()];
}

}  // namespace keel
