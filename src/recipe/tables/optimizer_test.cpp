#include "recipe/tables/optimizer.h"
#include "support/helpers.h"

namespace keel {
namespace {

void expect_curve(const OptimizerRecipe& optimizer, const std::vector<double>& expected) {
  std::vector<double> rates;
  for (int64_t step = 1; step <= std::ssize(expected); ++step)
    rates.push_back(learning_rate(optimizer, step, std::ssize(expected)));
  EXPECT_THAT(rates, testing::Pointwise(testing::DoubleNear(1e-9), expected));
}

// Each list is what the named function of transformers.optimization gives after 1 to 8 steps.
TEST(LearningRate, FollowsTheCurvesOfTransformers) {
  // get_constant_schedule_with_warmup
  expect_curve({.lr = 2, .schedule = RateSchedule::kConstant, .warmup_steps = 3},
               {0.666666667, 1.333333333, 2, 2, 2, 2, 2, 2});
  // get_polynomial_decay_schedule_with_warmup, of power 1
  expect_curve({.lr = 2, .schedule = RateSchedule::kLinear, .warmup_steps = 3, .min_lr = 0.5},
               {0.666666667, 1.333333333, 2, 1.7, 1.4, 1.1, 0.8, 0.5});
  // get_cosine_with_min_lr_schedule_with_warmup
  expect_curve({.lr = 2, .warmup_steps = 3, .min_lr = 0.5},
               {0.666666667, 1.333333333, 2, 1.856762746, 1.481762746, 1.018237254, 0.643237254, 0.5});
  // get_cosine_schedule_with_warmup
  expect_curve({.lr = 2},
               {1.923879533, 1.707106781, 1.382683432, 1, 0.617316568, 0.292893219, 0.076120467, 0});
  // get_wsd_schedule, with linear decay
  expect_curve({.lr = 2, .schedule = RateSchedule::kWsd, .warmup_steps = 2, .decay_steps = 4},
               {1, 2, 2, 2, 1.5, 1, 0.5, 0});
}

TEST(LearningRate, WsdDecaysOverTheLastTenthByDefault) {
  const OptimizerRecipe wsd = {.lr = 2, .schedule = RateSchedule::kWsd};
  EXPECT_EQ(learning_rate(wsd, 90, 100), 2);
  EXPECT_EQ(learning_rate(wsd, 95, 100), 1);
  EXPECT_EQ(learning_rate(wsd, 100, 100), 0);
}

TEST(LearningRate, WarmUpComesFirstInAShortRun) {
  expect_curve({.lr = 2, .warmup_steps = 4}, {0.5, 1});
  expect_curve({.lr = 2, .warmup_steps = 2}, {1, 2});
  expect_curve({.lr = 2, .schedule = RateSchedule::kWsd, .warmup_steps = 2, .decay_steps = 100},
               {1, 2, 1, 0});
}

}  // namespace
}  // namespace keel
