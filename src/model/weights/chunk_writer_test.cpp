#include "model/weights/chunk_writer.h"

#include <future>

#include "base/file.h"
#include "base/signals.h"
#include "support/helpers.h"

namespace keel {
namespace {

TEST(ChunkWriter, AChunkHasItsPlaceThoughALaterOneEndsFirst) {
  const ScratchFolder folder;
  std::promise<void> last_begun;
  const auto first = [&] {
    const bool overlaps =
        last_begun.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready;
    return overlaps ? "one " : "late";
  };
  const auto last = [&] {
    last_begun.set_value();
    return "three";
  };
  ChunkWriter(13, 2).write_file({{4, first}, ready_chunk("two "), ready_chunk(""), {5, last}},
                                folder.path() / "a");
  EXPECT_EQ(read_file(folder.path() / "a"), "one two three");
}

TEST(ChunkWriter, TheFirstErrorIsThrownAndNoFileIsLeft) {
  const ScratchFolder folder;
  std::vector<FileChunk> chunks(20, ready_chunk("sound"));
  for (int i = 0; i < 20; ++i) chunks.push_back({1, [i]() -> std::string { refuse("chunk {}", i); }});
  EXPECT_EQ(refusal([&] { ChunkWriter(120, 4).write_file(chunks, folder.path() / "a"); }), "chunk 0");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

// A request to stop cannot be taken back, so it is made in another process.
TEST(ChunkWriterDeathTest, AStopLeavesNoFile) {
  const ScratchFolder folder;
  const auto stop = [] {
    request_stop(StopCause::kPerson);
    return "a";
  };
  const auto write = [&] {
    try {
      ChunkWriter(20, 2).write_file(std::vector<FileChunk>(20, {1, stop}), folder.path() / "a");
    } catch (const Stopped&) {
      _exit(kExitStopped);
    }
  };
  EXPECT_EXIT(write(), testing::ExitedWithCode(kExitStopped), "");
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace keel
