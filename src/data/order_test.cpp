// The permutation and the interleaving, which together fix the order of every run.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "data/order.h"

namespace keel {
namespace {

std::vector<int64_t> shuffled(int64_t count, uint64_t key) {
  std::vector<int64_t> items;
  for (int64_t place = 0; place < count; ++place) items.push_back(permuted(place, count, key));
  return items;
}

TEST(Permutation, GivesEachItemOnce) {
  std::mt19937_64 random(1);
  for (const int64_t count : {1, 2, 3, 63, 64, 65, 255, 256, 257, 1000, 4097}) {
    std::vector<int64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    for (int trial = 0; trial < 10; ++trial) {
      std::vector<int64_t> items = shuffled(count, random());
      std::ranges::sort(items);
      ASSERT_EQ(items, all);
    }
  }
}

TEST(Permutation, MakesAllOrdersOfAFewItemsEquallyLikely) {
  constexpr int kOrders = 24;
  constexpr double kExpected = 500;
  std::map<std::vector<int64_t>, int> seen;
  for (uint64_t key = 0; key < kOrders * 500; ++key) ++seen[shuffled(4, key)];
  ASSERT_EQ(seen.size(), kOrders);
  double chi_square = 0;
  for (const auto& [order, count] : seen) chi_square += std::pow(count - kExpected, 2) / kExpected;
  // The 99.9th percentile with 23 degrees of freedom.
  EXPECT_LT(chi_square, 49.7);
}

TEST(Permutation, ScattersNeighboursOverAHugeRange) {
  constexpr int64_t kCount = 3'000'000'000'000'007;
  std::set<int64_t> items;
  std::vector<int> tenths(10);
  for (int64_t place = kCount - 10'000; place < kCount; ++place) {
    const int64_t item = permuted(place, kCount, 7);
    items.insert(item);
    ++tenths.at(item * 10 / kCount);
  }
  EXPECT_EQ(items.size(), 10'000);
  EXPECT_THAT(tenths, testing::Each(testing::AllOf(testing::Gt(880), testing::Lt(1120))));
}

// Of very different sizes, some zero.
std::vector<int64_t> random_weights(std::mt19937_64& random, int most_bits) {
  std::vector<int64_t> weights(1 + random() % 24);
  for (int64_t& weight : weights) weight = static_cast<int64_t>(random() % (1ULL << random() % most_bits));
  ++weights[random() % weights.size()];
  return weights;
}

void expect_near_shares(const std::vector<int64_t>& counts, const std::vector<int64_t>& weights,
                        int64_t turns) {
  const __int128_t total = std::accumulate(weights.begin(), weights.end(), int64_t{0});
  for (size_t i = 0; i < weights.size(); ++i) {
    const __int128_t error = counts[i] * total - __int128_t{turns} * weights[i];
    ASSERT_TRUE(-2 * total < error && error < 2 * total) << "source " << i << " after " << turns;
  }
}

TEST(Interleaving, KeepsToTheSharesAtEveryPrefixAndEndsExactly) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    const std::vector<int64_t> weights = random_weights(random, 9);
    const Interleaving order(weights);
    std::vector<int64_t> counts(weights.size());
    const int64_t total = std::accumulate(weights.begin(), weights.end(), int64_t{0});
    for (int64_t index = 0; index < total; ++index) {
      const Interleaving::Turn turn = order.turn(index);
      ASSERT_EQ(turn.earlier, counts.at(turn.source)++);
      ASSERT_EQ(order.counts(index + 1), counts);
      expect_near_shares(counts, weights, index + 1);
    }
    ASSERT_EQ(counts, weights);
  }
}

TEST(Interleaving, FindsDistantTurnsAmongHugeWeights) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 1000; ++trial) {
    const std::vector<int64_t> weights = random_weights(random, 56);
    const Interleaving order(weights);
    const auto index = static_cast<int64_t>(random() >> 4);
    std::vector<int64_t> counts = order.counts(index);
    expect_near_shares(counts, weights, index);
    const Interleaving::Turn turn = order.turn(index);
    ASSERT_EQ(turn.earlier, counts.at(turn.source)++);
    ASSERT_EQ(order.counts(index + 1), counts);
  }
}

TEST(Interleaving, WholeWeightsKeepProportionsAndLoseNoSource) {
  EXPECT_THAT(whole_weights({3, 0, 5e12}), testing::ElementsAre(3, 0, 5'000'000'000'000));
  EXPECT_THAT(whole_weights({0.25, 0.75, 1e-30}), testing::ElementsAre(1LL << 30, 3LL << 30, 1));
}

}  // namespace
}  // namespace keel
