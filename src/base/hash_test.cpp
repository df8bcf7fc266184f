#include "base/hash.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/helpers.h"

namespace keel {
namespace {

// The expected values are xxhsum's.
TEST(Hash, IsXxh3) {
  EXPECT_EQ(hash64(""), 0x2d06800538d394c2U);
  EXPECT_EQ(hash64("keel"), 0x3eb9b16dea10e914U);
  EXPECT_NE(hash64("keel", 1), hash64("keel"));
  EXPECT_EQ(content_hash("keel"), "259674f4b115b30fd49bfd9b3fc0a7bb");

  std::string several_blocks;
  for (int i = 0; i < 600000; ++i) several_blocks += static_cast<char>(i % 251);
  const ScratchFolder scratch;
  EXPECT_EQ(file_content_hash(scratch.write("long", several_blocks)), "eaef36fcf41e6e553a7433914c4ae706");
  EXPECT_EQ(file_content_hash(scratch.write("empty", "")), "99aa06d3014798d86001c324468d497f");
}

RC_GTEST_PROP(ContentHasher, DoesNotDependOnTheCuts, (const std::vector<std::string>& parts)) {
  ContentHasher hasher;
  std::string whole;
  for (const std::string& part : parts) {
    hasher.add(part);
    whole += part;
  }
  RC_ASSERT(hasher.finish() == content_hash(whole));
}

// The generator's published first outputs for seed 0.
TEST(RandomBits, IsSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xe220a8397b1dcdafU);
  EXPECT_EQ(random_bits(0, 1), 0x6e789e6aa1b965f4U);
  EXPECT_EQ(random_bits(0, 2), 0x06c45d188009454fU);
}

TEST(UnitInterval, NeverReachesOne) {
  EXPECT_EQ(unit_interval(0), 0);
  EXPECT_EQ(unit_interval(uint64_t{1} << 63), 0.5);
  EXPECT_LT(unit_interval(UINT64_MAX), 1);
}

}  // namespace
}  // namespace keel
