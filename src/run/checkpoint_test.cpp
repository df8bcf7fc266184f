#include "run/checkpoint.h"

#include <sys/resource.h>

#include <random>

#include "base/json.h"
#include "run/json_log.h"
#include "support/helpers.h"
#include "support/open_counter.h"

namespace keel {
namespace {

using testing::HasSubstr;

const WeightSource& truth() {
  static const auto weights = random_weights(7);
  return *weights;
}

// Rank r saves boxes[r] of each part.
void save_boxes(const Path& folder, const std::vector<Part>& parts, const std::vector<Box>& boxes) {
  std::vector<RankFiles> ranks(boxes.size());
  for (int64_t rank = 0; rank < std::ssize(boxes); ++rank) {
    std::vector<PartBox> pieces;
    for (const Part& part : parts) {
      if (boxes[rank].size() > 0) pieces.push_back({part.name, boxes[rank]});
    }
    const auto read = [&](size_t piece, int64_t first, std::span<float> out) {
      std::copy_n(&truth().read_box(parts[piece], boxes[rank])[first], out.size(), out.begin());
    };
    write_checkpoint_file(folder, kWeightState, rank, pieces, read, ranks[rank]);
  }
  write_manifest(folder, 3, 100, ranks);
}

// Two parts of which each rank holds a row.
struct RowsOfRanks : ScratchFolder {
  explicit RowsOfRanks(int64_t ranks) {
    for (const char* name : {"a", "b"})
      parts.push_back({.name = name, .rows = ranks, .columns = 3, .init_std = 1});
    std::vector<Box> boxes(ranks);
    for (int64_t rank = 0; rank < ranks; ++rank) boxes[rank] = {rank, 1, 0, 3};
    save_boxes(path(), parts, boxes);
  }

  bool is_read_whole(const WeightSource& stored) const {
    return std::ranges::all_of(parts, [&](const Part& part) {
      return stored.read_box(part, whole(part)) == truth().read_box(part, whole(part));
    });
  }

  std::vector<Part> parts;
};

TEST(Checkpoint, AnyBoxCanBeReadHoweverTheTensorWasCut) {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 12; ++trial) {
    const ScratchFolder folder;
    const Part part{.name = "a", .rows = 2 + below(20), .columns = 2 + below(20), .init_std = 1};
    const int64_t rows = 1 + below(4);
    const int64_t column = 1 + below(part.columns - 1);
    std::vector<Box> boxes;
    for (int64_t row = 0; row < part.rows; row += rows) {
      const int64_t height = std::min(rows, part.rows - row);
      boxes.insert(boxes.end(), {{row, height, 0, column}, {row, height, column, part.columns - column}});
      if (trial % 3 == 1 && below(3) == 0) boxes.emplace_back();
    }
    if (trial % 3 == 2) std::ranges::shuffle(boxes, random);
    save_boxes(folder.path(), {part}, boxes);

    const Checkpoint checkpoint(folder.path());
    checkpoint.verify(0, 1);
    const auto stored = checkpoint.open(kWeightState);
    for (int i = 0; i < 20; ++i) {
      Box box{below(part.rows), 0, below(part.columns), 0};
      box.rows = 1 + below(part.rows - box.first_row);
      box.columns = 1 + below(part.columns - box.first_column);
      ASSERT_EQ(stored->read_box(part, box), truth().read_box(part, box));
    }
    EXPECT_THAT(refusal([&] { stored->read_box(part, {0, part.rows + 1, 0, 1}); }), HasSubstr("lacks some"));
  }
}

TEST(Checkpoint, ARanksCostDoesNotGrowWithTheDataDegree) {
  const RowsOfRanks few(10);
  const RowsOfRanks many(90);
  EXPECT_EQ(fs::file_size(many.path() / "manifest.json"), fs::file_size(few.path() / "manifest.json"));
  OpenCounter opens(many.path());
  const Checkpoint checkpoint(many.path());
  checkpoint.verify(42, 90);
  for (const Part& part : many.parts) checkpoint.open(kWeightState)->read_box(part, {42, 1, 0, 3});
  const std::map<std::string, int64_t> expected = {
      {"manifest.json", 1}, {"checksums.txt", 1}, {"weight-00042.safetensors", 2}};
  EXPECT_EQ(opens.counts().by_name, expected);
}

// A hard limit cannot be raised again, so it is set in another process.
TEST(CheckpointDeathTest, MoreFilesAreReadThanMayBeOpen) {
  const RowsOfRanks saved(60);
  const auto exit_with_opens = [&](rlim_t hard_limit) {
    const rlimit limit{32, hard_limit};
    setrlimit(RLIMIT_NOFILE, &limit);
    const auto stored = Checkpoint(saved.path()).open(kWeightState);
    OpenCounter opens(saved.path());
    _exit(saved.is_read_whole(*stored) ? static_cast<int>(opens.counts().total) : 0);
  };
  // Once for each piece at worst, and once for each file if the soft limit can be raised.
  EXPECT_EXIT(exit_with_opens(32), testing::ExitedWithCode(120), "");
  EXPECT_EXIT(exit_with_opens(256), testing::ExitedWithCode(60), "");
}

TEST(Checkpoint, DamageIsFoundByTheRankWhoseShareItIsIn) {
  const RowsOfRanks saved(6);
  const Checkpoint checkpoint(saved.path());
  const std::string name = state_file_name(kWeightState, 4);
  std::string renamed = read_file(saved.path() / name);
  renamed.replace(renamed.find("\"b\""), 3, "\"c\"");
  // Another rank's file has the same header.
  for (const std::string& content : {read_file(saved.path() / state_file_name(kWeightState, 5)), renamed}) {
    saved.write(name, content);
    checkpoint.verify(0, 3);
    checkpoint.verify(2, 3);
    EXPECT_THAT(refusal([&] { checkpoint.verify(1, 3); }), HasSubstr(name + " does not match its checksum"));
    EXPECT_THAT(refusal([&] { checkpoint.verify_weights(3); }), HasSubstr(name));
  }
  EXPECT_THAT(refusal([&] { saved.is_read_whole(*checkpoint.open(kWeightState)); }),
              HasSubstr("does not hold b"));
  fs::resize_file(saved.path() / "checksums.txt", 100);
  EXPECT_THAT(refusal([&] { checkpoint.verify(0, 3); }), HasSubstr("a line for each file"));
}

TEST(JsonLog, GoesOnAfterBeingCutAtAnyByte) {
  const std::string whole_log = "{\"step\":1}\n{\"step\":2}\n{\"step\":3}\n";
  const ScratchFolder folder;
  for (size_t cut = 0; cut <= whole_log.size(); ++cut) {
    const Path path = folder.write("log.jsonl", whole_log.substr(0, cut));
    const size_t lines = cut / 11;
    const Json last = last_json_line(path);
    EXPECT_EQ(last.is_null() ? 0 : last.at("step").get<size_t>(), lines);
    JsonLog log(path);
    log.take_back([](const Json& line) { return line.at("step") > 2; });
    log.append({{"step", 9}});
    EXPECT_EQ(read_file(path), whole_log.substr(0, 11 * std::min<size_t>(lines, 2)) + "{\"step\":9}\n");
  }
}

}  // namespace
}  // namespace keel
