#include "supervise/launch/worker_client.h"

#include <gmock/gmock.h>

namespace keel {
namespace {

// Of ranks that each see one device of 80 bytes, given their hosts and its identity.
std::vector<OpenDevice::Answer> settled(const std::vector<std::pair<std::string, std::string>>& devices,
                                        bool may_share) {
  std::vector<OpenDevice::Answer> answers;
  std::vector<RankFacts> ranks;
  for (const auto& [host, identity] : devices) {
    ranks.push_back({.host = host});
    answers.push_back({.facts = {.identity = identity, .devices = 1, .memory_bytes = 80}});
  }
  settle_shared_devices(answers, ranks, may_share);
  return answers;
}

TEST(SharedDevices, RanksThatEachSeeOnlyTheirOwnAreTaken) {
  for (const OpenDevice::Answer& answer :
       settled({{"a", "GPU 0"}, {"a", "GPU 1"}, {"b", "GPU 0"}, {"c", ""}, {"c", ""}}, false)) {
    EXPECT_EQ(answer.error, std::nullopt);
    EXPECT_EQ(answer.facts.memory_bytes, 80);
  }
}

TEST(SharedDevices, AreRefusedUnlessAskedFor) {
  const std::vector<std::pair<std::string, std::string>> devices = {{"a", "X"}, {"a", "Y"}, {"a", "X"}};
  EXPECT_THAT(settled(devices, false)[2].error, testing::Optional(testing::StartsWith("ranks 0 and 2 on a")));
  std::vector<int64_t> memory;
  for (const OpenDevice::Answer& answer : settled(devices, true)) {
    EXPECT_EQ(answer.error, std::nullopt);
    memory.push_back(answer.facts.memory_bytes);
  }
  EXPECT_THAT(memory, testing::ElementsAre(40, 80, 40));
}

}  // namespace
}  // namespace keel
