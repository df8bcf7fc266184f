#include "data/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "base/hash.h"

namespace keel {

// A Feistel network permutes a power of four, and is applied again until the result is below `count`.
int64_t permuted(int64_t place, int64_t count, uint64_t key) {
  constexpr int kRounds = 8;
  // Narrower halves would shuffle a few items unevenly.
  constexpr int kLeastHalfBits = 3;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
  const int half_bits = std::max(kLeastHalfBits, (bits + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(place);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      left ^= random_bits(random_bits(key, round), right) & mask;
      std::swap(left, right);
    }
    value = left << half_bits | right;
  } while (std::cmp_greater_equal(value, count));
  return static_cast<int64_t>(value);
}

// Each node of a tree gives its turns to two children, off by at most half a turn. A source inherits a node's
// error in proportion to its share of that node, and in a Huffman tree those shares sum to less than 3.4.
Interleaving::Interleaving(const std::vector<int64_t>& weights) : sources_(weights.size()) {
  std::set<std::pair<int64_t, size_t>> roots;
  const auto add = [&](const Node& node) {
    roots.emplace(node.weight, nodes_.size());
    nodes_.push_back(node);
  };
  for (const int64_t weight : weights) add({.weight = weight});
  while (roots.size() > 1) {
    const auto [right_weight, right] = roots.extract(roots.begin()).value();
    const auto [left_weight, left] = roots.extract(roots.begin()).value();
    add({.weight = left_weight + right_weight, .left = left, .right = right});
  }
}

int64_t Interleaving::left_turns(const Node& node, int64_t turns) const {
  if (turns == 0) return 0;
  const __int128_t total = node.weight;
  return static_cast<int64_t>((__int128_t{turns} * nodes_[node.left].weight * 2 + total) / (total * 2));
}

Interleaving::Turn Interleaving::turn(int64_t index) const {
  size_t at = nodes_.size() - 1;
  while (at >= sources_) {
    const Node& node = nodes_[at];
    const int64_t left_before = left_turns(node, index);
    const bool goes_left = left_turns(node, index + 1) > left_before;
    index = goes_left ? left_before : index - left_before;
    at = goes_left ? node.left : node.right;
  }
  return {.source = at, .earlier = index};
}

std::vector<int64_t> Interleaving::counts(int64_t turns) const {
  std::vector<int64_t> result(nodes_.size());
  result.back() = turns;
  for (size_t at = nodes_.size() - 1; at >= sources_; --at) {
    const Node& node = nodes_[at];
    result[node.left] = left_turns(node, result[at]);
    result[node.right] = result[at] - result[node.left];
  }
  result.resize(sources_);
  return result;
}

std::vector<int64_t> whole_weights(const std::vector<double>& shares) {
  // Coarse enough that the last bit of a power, which differs between math libraries, almost never shows.
  constexpr double kResolution = 0x1p32;
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  const bool whole =
      total < 0x1p53 && std::ranges::all_of(shares, [](double s) { return s == std::floor(s); });
  std::vector<int64_t> weights;
  for (const double share : shares) {
    const int64_t weight = std::llround(whole ? share : share / total * kResolution);
    weights.push_back(share > 0 ? std::max<int64_t>(weight, 1) : 0);
  }
  return weights;
}

}  // namespace keel
