#include "text/corpus/json_cutter.h"

#include "support/helpers.h"

namespace keel {
namespace {

TEST(JsonListReader, GivesTheSameObjectsWhereverBlocksEnd) {
  const std::string_view text = R"(a "notice" [1]
{"meta": {"jobs": [{"a": 0}]}, "name": "jobs", "other": [{"a": 0}], "jobs": [
  {"a": "\\", "b": ["\"}]", {}]}, "{", [{"a": 0}], 7,
  {"a": ")"
                                "\t\xFF"
                                R"("}]} {"jobs": [{}]})";
  for (size_t block = 1; block <= text.size(); ++block) {
    std::vector<std::pair<std::string, int64_t>> objects;
    JsonListReader reader("jobs", /*may_be_bare=*/false, [&](const std::string& object, int64_t line) {
      objects.emplace_back(object, line);
    });
    for (size_t at = 0; at < text.size(); at += block) reader.add(text.substr(at, block));
    EXPECT_THAT(objects, testing::ElementsAre(std::pair(R"({"a": "\\", "b": ["\"}]", {}]})", 3),
                                              std::pair("{\"a\": \" \uFFFD\"}", 4), std::pair("{}", 4)))
        << block;
    EXPECT_TRUE(reader.has_whole_list() && !reader.is_cut_short() && reader.held_bytes() == 0) << block;
  }
}

}  // namespace
}  // namespace keel
