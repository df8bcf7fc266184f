// A shuffle, and an even order of turns among weighted sources. Any place in either is found without the ones
// before it. Every run's course depends on them, so they never change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace keel {

// The item at `place` when `key` shuffles the items 0 to count - 1.
int64_t permuted(int64_t place, int64_t count, uint64_t key);

// After any number of turns, each source is within two turns of its share. After as many turns as the weights
// sum to, each has had exactly its weight.
class Interleaving {
 public:
  // No weight is negative, at least one is positive, and their sum is below 2^62.
  explicit Interleaving(const std::vector<int64_t>& weights);

  struct Turn {
    size_t source = 0;
    int64_t earlier = 0;  // how many turns the source had before this one
  };
  Turn turn(int64_t index) const;
  // How many of the first `turns` turns each source has.
  std::vector<int64_t> counts(int64_t turns) const;

 private:
  struct Node {
    int64_t weight = 0;
    size_t left = 0;
    size_t right = 0;
  };
  int64_t left_turns(const Node& node, int64_t turns) const;

  size_t sources_;
  std::vector<Node> nodes_;  // the sources, then each parent after its children
};

// Whole numbers in the proportions of `shares`: the shares themselves if they are whole and small enough.
std::vector<int64_t> whole_weights(const std::vector<double>& shares);

}  // namespace keel
