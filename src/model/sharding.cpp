#include "model/sharding.h"

#include "base/units.h"

namespace keel {

int64_t TensorRank::copies(const Dim& dim) const {
  switch (dim.sharding) {
    case Sharding::kWhole:
    case Sharding::kOneHead:
    case Sharding::kLoraRank:
      return size;
    case Sharding::kKeyValueHeads:
      return std::max<int64_t>(size / dim.heads(), 1);
    default:
      return 1;
  }
}

Range TensorRank::share(const Dim& dim) const {
  if (dim.sharding == Sharding::kTokens) return {0, dim.size};
  if (dim.sharding == Sharding::kExperts) {
    const Range of_group = even_share(dim.heads(), expert_size, expert_index);
    const Range own = even_share(of_group.count, size, index);
    return {(of_group.first + own.first) * dim.head_dim, own.count * dim.head_dim};
  }
  const bool is_cut_anywhere = dim.sharding == Sharding::kFeatures || dim.sharding == Sharding::kVocabulary;
  const int64_t unit = is_cut_anywhere && aligns && dim.size >= 1024 * size ? 64 : dim.head_dim;
  const Range units = even_share(ceil_div(dim.size, unit), size / copies(dim), index / copies(dim));
  return {units.first * unit, std::min(units.end() * unit, dim.size) - units.first * unit};
}

}  // namespace keel
