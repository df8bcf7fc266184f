#include "base/units.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

namespace keel {
namespace {

TEST(FormatBytes, UsesTheLargestUnitThatLeavesAWholePart) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1024), "1.0 KiB");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(format_bytes(-2048), "-2.0 KiB");
  EXPECT_EQ(format_bytes(INT64_MAX), "8192.0 PiB");
}

TEST(FormatCount, GroupsThousands) {
  EXPECT_EQ(format_count(999), "999");
  EXPECT_EQ(format_count(1000), "1,000");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_count(INT64_MIN), "-9,223,372,036,854,775,808");
}

TEST(FormatSeconds, CarriesRoundingIntoTheNextUnit) {
  EXPECT_EQ(format_seconds(4.24), "4.2s");
  EXPECT_EQ(format_seconds(9.96), "10s");
  EXPECT_EQ(format_seconds(59.6), "1m00s");
  EXPECT_EQ(format_seconds(187), "3m07s");
  EXPECT_EQ(format_seconds(3599.6), "1h00m");
  EXPECT_EQ(format_seconds(3 * 86400 + 4 * 3600), "3d04h");
}

TEST(FormatSeconds, MarksATimeLeftThatIsNotKnown) {
  for (const double seconds : {double{NAN}, double{INFINITY}, 1e30}) EXPECT_EQ(format_seconds(seconds), "?");
}

TEST(ParseSeconds, ReadsUnitsAndSums) {
  EXPECT_EQ(parse_seconds("90s"), 90);
  EXPECT_EQ(parse_seconds("1.5h"), 5400);
  EXPECT_EQ(parse_seconds("2d1h30m"), 178200);
  for (const char* text : {"", "10", "m", "-1s", "1x", "1h30", "1e3s", "infs", "nans", "10ms"}) {
    EXPECT_EQ(parse_seconds(text), std::nullopt) << text;
  }
  EXPECT_EQ(parse_seconds("1" + std::string(307, '0') + "d"), std::nullopt);
}

RC_GTEST_PROP(ParseSeconds, ReadsWhatIsPrintedToItsPrecision, ()) {
  const double seconds = std::exp(*rc::gen::inRange(-300, 1700) / 100.0);
  const std::optional<double> read = parse_seconds(format_seconds(seconds));
  RC_ASSERT(read.has_value());
  RC_ASSERT(std::abs(*read - seconds) <= 0.05 + 0.05 * seconds);
}

RC_GTEST_PROP(RoundUp, GivesTheLeastMultipleThatIsNotBelow, (uint32_t value)) {
  const int64_t multiple = *rc::gen::inRange(1, 1000);
  const int64_t rounded = round_up(value, multiple);
  RC_ASSERT(rounded % multiple == 0);
  RC_ASSERT(rounded >= value && rounded - multiple < value);
}

}  // namespace
}  // namespace keel
