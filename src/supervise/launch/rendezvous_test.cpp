#include "supervise/launch/rendezvous.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <future>

#include "supervise/launch/cpu_binding.h"

namespace keel {
namespace {

using testing::ElementsAre;

TEST(Rendezvous, AdmitsEachRankOnceAndNobodyElse) {
  Rendezvous rendezvous(false);
  const std::string endpoint = rendezvous.endpoint();
  const std::string secret = rendezvous.secret();
  EXPECT_THAT(endpoint, testing::MatchesRegex("[0-9]+,127.0.0.1"));
  EXPECT_NE(secret, Rendezvous(false).secret());
  auto gathered = std::async(std::launch::async, [&] { return rendezvous.gather(2, [] {}); });

  EXPECT_ANY_THROW(join_supervisor(endpoint, std::string(secret.size(), '0'), 0));
  EXPECT_ANY_THROW(join_supervisor(endpoint, secret, 2));
  const Descriptor second = join_supervisor(endpoint, secret, 1);
  EXPECT_ANY_THROW(join_supervisor(endpoint, secret, 1));
  const Descriptor first = join_supervisor(endpoint, secret, 0);

  write_all(first.get(), "a", "socket");
  write_all(second.get(), "b", "socket");
  std::string heard;
  for (const Descriptor& socket : gathered.get())
    EXPECT_EQ(read(socket.get(), &heard.append(1, '?').back(), 1), 1);
  EXPECT_EQ(heard, "ab");
}

TEST(Binding, RanksGetWholeCoresOfOnePackage) {
  // As Linux numbers two packages of two cores with two threads each.
  std::vector<Cpu> cpus;
  for (int id = 0; id < 8; ++id) cpus.push_back({id / 2 % 2, id % 2, id});
  EXPECT_THAT(share_of_cpus(cpus, 2, 1, 4), ElementsAre(2, 6, 3, 7));
  EXPECT_THAT(share_of_cpus(cpus, 4, 1, 1), ElementsAre(1, 5));
  EXPECT_THAT(share_of_cpus(cpus, 4, 1, 3), ElementsAre());
  EXPECT_THAT(share_of_cpus(cpus, 9, 8, 1), ElementsAre());
}

}  // namespace
}  // namespace keel
