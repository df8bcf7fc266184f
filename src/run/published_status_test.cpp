#include "run/published_status.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "base/file.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

const Path kFixture = KEEL_FIXTURES "/published-v1/slurm-4711-5d1c0e7a9b3f2c48.json";

PublishedStatus parse_with(std::string_view old, std::string_view replacement) {
  std::string text = read_file(kFixture);
  return parse_published_status(text.replace(text.find(old), old.size(), replacement), "status.json");
}

TEST(PublishedStatus, TheFirstVersionIsReadAndWrittenAsItWas) {
  const PublishedStatus status = read_published_status(kFixture);
  EXPECT_EQ(status.job_id, "4711");
  EXPECT_EQ(status.loss, 2.75);
  EXPECT_EQ(status.mfu, std::nullopt);
  EXPECT_EQ(status.lost_seconds.at("redoing"), 24);
  EXPECT_THAT(status.hosts, ElementsAre("gpu01", "gpu02"));
  EXPECT_EQ(published_text(status), read_file(kFixture));
}

TEST(PublishedStatus, WhatALaterKeelAddsMakesNoNewLabel) {
  EXPECT_THAT(parse_with(R"({"crash":1.0})", R"({"crash":1,"flood":2,"fire":3},"new":[])").restarts,
              ElementsAre(Pair("crash", 1), Pair("other", 5)));
}

TEST(PublishedStatus, AWrongFieldIsRefusedByName) {
  const std::vector<std::array<const char*, 3>> cases = {{"\"version\":1", "\"version\":2", "upgrade"},
                                                         {"\"running\"", "\"flying\"", "\"state\""},
                                                         {"\"slurm\"", "\"pbs\"", "\"scheduler\""},
                                                         {"\"4711\"", "\"../1\"", "\"job_id\""},
                                                         {"\"4711\"", "\"\"", "\"job_id\""},
                                                         {"\"step\":120", "\"step\":1.5", "\"step\""},
                                                         {"\"step\":120,", "", "\"step\""},
                                                         {"200.0,\"lost", "-1,\"lost", "\"kept_seconds\""},
                                                         {"864000.0", "1e300", "\"energy_joules\""},
                                                         {"0.8", "1.8", "\"effective_time\""},
                                                         {"\"gpu01\"", "7", "\"hosts\""}};
  for (const auto& [old, replacement, word] : cases)
    EXPECT_THAT(refusal([&] { parse_with(old, replacement); }), HasSubstr(word));
}

TEST(PublishedStatus, ADamagedFileIsRefusedOrSurvivesBeingWrittenAgain) {
  std::mt19937 random(1);
  const std::string sound = read_file(kFixture);
  constexpr std::string_view kBytes = "0123456789e-.\"{}[],:\\ \xff";
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = sound;
    text[random() % text.size()] = kBytes[random() % kBytes.size()];
    try {
      text = published_text(parse_published_status(text, "status.json"));
    } catch (const InputError&) {
      continue;
    }
    ++accepted;
    ASSERT_EQ(published_text(parse_published_status(text, "status.json")), text);
  }
  EXPECT_GT(accepted, 100);
}

TEST(PublishedStatus, OnlyASmallPlainFileIsRead) {
  const ScratchFolder folder;
  fs::create_symlink(kFixture, folder.path() / "link.json");
  ASSERT_EQ(mkfifo((folder.path() / "pipe.json").c_str(), 0666), 0);
  fs::resize_file(folder.write("large.json", ""), int64_t{1} << 30);
  const auto why = [&](const char* name) {
    return refusal([&] { read_published_status(folder.path() / name); });
  };
  EXPECT_THAT(why("link.json"), HasSubstr("is a link"));
  EXPECT_THAT(why("pipe.json"), HasSubstr("not a plain file"));
  EXPECT_THAT(why("large.json"), HasSubstr("more than"));
}

TEST(PublishedStatus, AllCanReadItWhateverTheUmaskTheNameAndTheLoss) {
  const ScratchFolder folder;
  const Path file = folder.path() / "status.json";
  const mode_t mask = umask(077);
  write_published_status(file, {.run = "a\n\"\xff", .loss = NAN, .hosts = {9000, std::string(64, 'h')}});
  umask(mask);
  int64_t owner = -1;
  const PublishedStatus status = read_published_status(file, &owner);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms{0644});
  EXPECT_EQ(owner, geteuid());
  EXPECT_EQ(status.run, "a\n\"\uFFFD");
  EXPECT_EQ(status.loss, std::nullopt);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace keel
