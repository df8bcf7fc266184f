#include "base/file.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <future>

#include "support/helpers.h"

namespace keel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

int64_t entries(const Path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

RC_GTEST_PROP(File, EveryReaderGivesWhatWasWritten, (const std::string& content)) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "a file";
  write_file_atomic(path, content);
  RC_ASSERT(read_file(path) == content);
  RC_ASSERT(std::string(MappedFile(path).bytes()) == content);
  const size_t offset = *rc::gen::inRange<size_t>(0, content.size() + 1);
  std::string tail(content.size() - offset, '?');
  InputFile(path).read(offset, tail.data(), std::ssize(tail));
  RC_ASSERT(tail == content.substr(offset));
}

TEST(InputFile, RefusesWhatIsNotAFileWithoutWaitingForAPipe) {
  const ScratchFolder scratch;
  ASSERT_EQ(mkfifo((scratch.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal([&] { read_file(scratch.path() / "gone"); }), HasSubstr("gone: No such file"));
  EXPECT_THAT(refusal([&] { read_file(scratch.path()); }), HasSubstr("is a folder"));
  EXPECT_THAT(refusal([&] { read_file(scratch.path() / "pipe"); }), HasSubstr("is a pipe"));
}

TEST(InputFile, KeepsToItsLimits) {
  const ScratchFolder scratch;
  const Path path = scratch.write("five", "12345");
  EXPECT_EQ(read_file(path, 5), "12345");
  EXPECT_THAT(refusal([&] { read_file(path, 4); }),
              HasSubstr("has 5 bytes, and such a file may have at most 4 B"));
  std::string out(4, '\0');
  EXPECT_THAT([&] { InputFile(path).read(3, out.data(), 4); },
              ThrowsMessage<std::runtime_error>(HasSubstr("ends at byte 5, before byte 7")));
}

TEST(AtomicFile, ShowsTheOldContentUntilCommitted) {
  const ScratchFolder scratch;
  const Path path = scratch.write("file", "old");
  AtomicFile(path).write("dropped");
  EXPECT_EQ(entries(scratch.path()), 1);

  AtomicFile file(path);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(read_file(path), "old");
  file.commit();
  EXPECT_EQ(read_file(path), "new");
  EXPECT_EQ(entries(scratch.path()), 1);
}

TEST(AtomicFile, TakesTheLongestNameThatAFileMayHave) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / std::string(255, 'n');
  write_file_atomic(path, "content");
  EXPECT_EQ(read_file(path), "content");
}

TEST(AtomicFile, AWriteThatFailsHalfWayLosesNothing) {
  const ScratchFolder scratch;
  const Path path = scratch.write("file", "old");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{.rlim_cur = 10, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message;
  try {
    write_file_atomic(path, std::string(100, 'x'));
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_EQ(message, "cannot write " + path.string() + ": File too large");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(entries(scratch.path()), 1);
}

TEST(FileLock, HasOneHolderAtATime) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "lock";
  EXPECT_FALSE(FileLock::is_held(path));
  std::optional<FileLock> lock = FileLock::try_acquire(path);
  ASSERT_TRUE(lock);
  EXPECT_TRUE(FileLock::is_held(path));
  EXPECT_FALSE(FileLock::try_acquire(path));

  auto waiter = std::async(std::launch::async, [&] { FileLock::acquire(path); });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  lock.reset();
  waiter.get();
  EXPECT_FALSE(FileLock::is_held(path));
}

TEST(FreeDisk, IsKnownForAFolderThatIsYetToBeMade) {
  const ScratchFolder scratch;
  const int64_t bytes = free_disk_bytes(scratch.path() / "a" / "b");
  EXPECT_GT(bytes, 0);
  EXPECT_LE(bytes, fs::space(scratch.path()).capacity);
}

}  // namespace
}  // namespace keel
