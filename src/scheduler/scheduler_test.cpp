#include "scheduler/scheduler.h"

#include <gmock/gmock.h>

#include <random>

#include "support/helpers.h"

namespace keel {
namespace {

using testing::ElementsAre;

TEST(HostList, ExpandsAsScontrolDoes) {
  EXPECT_THAT(expand_host_list("gpu[08-10,12],login"),
              ElementsAre("gpu08", "gpu09", "gpu10", "gpu12", "login"));
  EXPECT_THAT(expand_host_list("r[1-2]n[9-10]"), ElementsAre("r1n9", "r1n10", "r2n9", "r2n10"));
  EXPECT_THAT(expand_host_list(""), ElementsAre());
  for (const char* list : {"a[1", "a[]", "a[2-1]", "a[x]", "a[1-]", "a[0-999999999]", "a[0-9999][0-9999]"}) {
    EXPECT_THAT(refusal([&] { expand_host_list(list); }), testing::HasSubstr("list of hosts")) << list;
  }
}

TEST(HostList, AnyTextIsExpandedOrRefused) {
  constexpr std::string_view kAlphabet = "a01[],-";
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string list;
    while (random() % 9 != 0) list += kAlphabet[random() % kAlphabet.size()];
    try {
      EXPECT_THAT(expand_host_list(list), testing::Each(testing::MatchesRegex("[^[,]+"))) << list;
    } catch (const InputError& error) {
      EXPECT_THAT(list, testing::HasSubstr("[")) << error.what();
    }
  }
}

}  // namespace
}  // namespace keel
