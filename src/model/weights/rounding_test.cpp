#include "model/weights/rounding.h"

#include <bit>
#include <cmath>

#include "support/helpers.h"

namespace keel {
namespace {

std::vector<float> rounded_copies(DType dtype, float number, int64_t count) {
  const Part part{.name = "a", .rows = count};
  std::vector<float> numbers(count, number);
  round_stochastically(dtype, part, whole(part), numbers.data());
  return numbers;
}

TEST(Rounding, KeepsEveryNumberThatTheTypeHolds) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      const auto stored = static_cast<uint16_t>(bits);
      float number = 0;
      to_float32(dtype, &stored, {&number, 1});
      const Part part{.name = "a", .rows = 1 << 16};
      float again = number;
      round_stochastically(dtype, part, {bits, 1, 0, 1}, &again);
      ASSERT_EQ(std::bit_cast<uint32_t>(again), std::bit_cast<uint32_t>(number));
    }
  }
}

TEST(Rounding, GoesToEitherNeighbourInProportion) {
  struct Gap {
    DType dtype;
    float from, to;
  };
  constexpr int64_t kCount = 40'000;
  // Within a binade, up to the next, from zero, among the subnormal numbers and out of them.
  for (const auto [dtype, from, to] : std::vector<Gap>{{DType::kBfloat16, 1, 0x1.02p0F},
                                                       {DType::kBfloat16, -0x1.FEp-3F, -0x1p-2F},
                                                       {DType::kBfloat16, 0, 0x1p-133F},
                                                       {DType::kFloat16, -1, -0x1.004p0F},
                                                       {DType::kFloat16, 65472, 65504},
                                                       {DType::kFloat16, 0, 0x1p-24F},
                                                       {DType::kFloat16, -0x5p-24F, -0x6p-24F},
                                                       {DType::kFloat16, 0x3FFp-24F, 0x1p-14F}}) {
    for (const double share : {1.0 / 128, 0.25, 0.5, 127.0 / 128}) {
      const std::vector<float> numbers =
          rounded_copies(dtype, static_cast<float>(from + share * (double{to} - from)), kCount);
      const int64_t moved = std::ranges::count(numbers, to);
      EXPECT_EQ(moved + std::ranges::count(numbers, from), kCount);
      // Five standard deviations of the binomial distribution.
      EXPECT_NEAR(moved, share * kCount, 5 * std::sqrt(kCount * share * (1 - share))) << from;
    }
  }
}

TEST(Rounding, NeitherMakesNorHidesAnOverflow) {
  using testing::Each;
  EXPECT_THAT(rounded_copies(DType::kFloat16, -65519, 100), Each(-65504));
  EXPECT_THAT(rounded_copies(DType::kBfloat16, 0x1.FEFp127F, 100), Each(0x1.FEp127F));
  EXPECT_THAT(rounded_copies(DType::kFloat16, 65520, 100), Each(65520));
  EXPECT_THAT(rounded_copies(DType::kBfloat16, -INFINITY, 100), Each(-INFINITY));
  EXPECT_THAT(rounded_copies(DType::kBfloat16, std::bit_cast<float>(0x7F800001U), 100),
              Each(testing::IsNan()));
}

TEST(Rounding, AnyBoxIsACutOfTheWhole) {
  const Part part{.name = "a", .rows = 50, .columns = 70, .init_std = 1};
  const std::unique_ptr<WeightSource> weights = rounded_weights(random_weights(1), DType::kBfloat16);
  const std::vector<float> all = weights->read_box(part, whole(part));
  const Box box{13, 20, 31, 9};
  const std::vector<float> cut = weights->read_box(part, box);
  for (int64_t i = 0; i < box.size(); ++i) ASSERT_EQ(cut[i], all[(13 + i / 9) * 70 + 31 + i % 9]);
}

}  // namespace
}  // namespace keel
