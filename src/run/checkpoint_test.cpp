#include "run/checkpoint.h"

#include <random>

#include "base/json.h"
#include "run/json_log.h"
#include "support/helpers.h"

namespace keel {
namespace {

TEST(Checkpoint, AnyBoxCanBeReadHoweverTheTensorWasCut) {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto truth = random_weights(7);
  for (int trial = 0; trial < 10; ++trial) {
    const ScratchFolder folder;
    const Part part{.name = "a", .rows = 2 + below(20), .columns = 2 + below(20), .init_std = 1};
    const int64_t row = 1 + below(part.rows - 1);
    const int64_t column = 1 + below(part.columns - 1);
    Json files = Json::array();
    for (const Box& box : {Box{0, row, 0, column}, Box{0, row, column, part.columns - column},
                           Box{row, part.rows - row, 0, part.columns}}) {
      const std::vector<float> numbers = truth->read_box(part, box);
      files.push_back(write_checkpoint_file(folder.path(), kWeightState, std::ssize(files), {{"a", box}},
                                            [&](size_t, int64_t first, std::span<float> out) {
                                              std::copy_n(&numbers[first], out.size(), out.begin());
                                            }));
    }
    write_checkpoint_manifest(folder.path(), 3, 100, files);

    const auto stored = Checkpoint(folder.path()).open(kWeightState);
    for (int i = 0; i < 20; ++i) {
      Box box{below(part.rows), 0, below(part.columns), 0};
      box.rows = 1 + below(part.rows - box.first_row);
      box.columns = 1 + below(part.columns - box.first_column);
      ASSERT_EQ(stored->read_box(part, box), truth->read_box(part, box));
    }
    EXPECT_THAT(refusal([&] { stored->read_box(part, {0, part.rows + 1, 0, 1}); }),
                testing::HasSubstr("lacks some"));
  }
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
