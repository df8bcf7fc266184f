// The nodes of a zone, indexed by how many devices they have free.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace keel::sim {

class FreeNodes {
 public:
  FreeNodes(int32_t first, int32_t nodes, int32_t width)
      : first_(first),
        words_((nodes + 63) / 64),
        counts_(width + 1),
        bits_(static_cast<size_t>(words_) * (width + 1)) {}

  // A sign of -1 removes it.
  void add(int32_t node, int32_t free, int sign) {
    counts_[free] += sign;
    bits_[free * words_ + (node - first_) / 64] ^= uint64_t{1} << ((node - first_) % 64);
  }

  int32_t count_with_at_least(int32_t devices) const {
    int32_t count = 0;
    for (size_t free = devices; free < counts_.size(); ++free) count += counts_[free];
    return count;
  }

  // Calls `visit` on the nodes with exactly `free` until it returns true, and says whether it did.
  template <class Visit>
  bool find(int32_t free, Visit&& visit) const {
    for (int32_t word = 0, left = counts_[free]; left > 0; ++word) {
      for (uint64_t rest = bits_[free * words_ + word]; rest != 0; rest &= rest - 1, --left) {
        if (visit(first_ + word * 64 + std::countr_zero(rest))) return true;
      }
    }
    return false;
  }

 private:
  int32_t first_;
  int32_t words_;
  std::vector<int32_t> counts_;
  std::vector<uint64_t> bits_;
};

}  // namespace keel::sim
