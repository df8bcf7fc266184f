#include "engine/infer/sampling.h"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

namespace keel {
namespace {

void expect_shares(const Sampling& sampling, const std::vector<double>& expected) {
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  std::vector<double> shares(logits.size());
  for (int i = 0; i < 1000; ++i) shares[choose_token(logits, sampling, (i + 0.5) / 1000)] += 0.001;
  EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(0.002), expected));
}

TEST(Sampling, DrawsInProportion) {
  expect_shares({}, {0.1, 0.4, 0.2, 0.3});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 0.5}, {1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30});
  expect_shares({.top_k = 2}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_shares({.top_p = 0.75}, {0, 4.0 / 9, 2.0 / 9, 3.0 / 9});
  // The share is of what top_k leaves.
  expect_shares({.top_k = 3, .top_p = 0.75}, {0, 4.0 / 7, 0, 3.0 / 7});
}

}  // namespace
}  // namespace keel
