#include "base/json.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "support/helpers.h"

namespace keel {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string refusal_of(const std::string& text) {
  return refusal([&] { parse_json(text, "a.json"); });
}

TEST(ParseJson, KeepsTheOrderOfKeysAndTheLastOfRepeatedOnes) {
  EXPECT_EQ(
      json_line(parse_json("\xEF\xBB\xBF{\"z\": [1], \"a\": {\"z\": 2},\r\n \"z\": -3.5}\r\n", "a.json")),
      R"({"z":-3.5,"a":{"z":2}})");
}

TEST(ParseJson, NamesTheLineOrTheCause) {
  EXPECT_THAT(refusal_of("{\n\"a\": 1,\n}"), StartsWith("a.json:3: not valid JSON"));
  EXPECT_THAT(refusal_of(""), StartsWith("a.json:1: not valid JSON"));
  EXPECT_THAT(refusal_of("[1e999]"), HasSubstr("number overflow"));
  EXPECT_THAT(refusal_of("\"\xE4\""), HasSubstr("UTF-8"));
}

TEST(ParseJson, BoundsNestingButNotBracketsInText) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(json_line(parse_json(nested(kMaxJsonDepth), "a.json")), nested(kMaxJsonDepth));
  EXPECT_THAT(refusal_of(nested(kMaxJsonDepth + 1)), HasSubstr("nested more than 64 levels"));
  EXPECT_THAT(refusal_of(nested(1000000)), HasSubstr("nested more than 64 levels"));
  EXPECT_EQ(parse_json("\"\\\"" + nested(100) + "\"", "a.json"), "\"" + nested(100));
}

// The index of a large model's shards has as many keys as this.
TEST(ParseJson, ReadsAnObjectWithManyKeys) {
  std::string text = "{";
  for (int i = 100000; i < 200000; ++i) text += fmt::format("\"model.layers.{0}\":{0},", i);
  text.back() = '}';
  EXPECT_TRUE(json_line(parse_json(text, "a.json")) == text);
}

// Random JSON text, with few different keys so that they repeat.
std::string random_json(int depth) {
  const int kind = *rc::gen::inRange(0, depth == 0 ? 1 : 4);
  if (kind == 0) {
    return *rc::gen::element<std::string>("null", "true", "-7", "18446744073709551615", "0.5",
                                          R"("\u00e4[")");
  }
  std::string items;
  for (int count = *rc::gen::inRange(0, 5); count > 0; --count) {
    if (kind > 1) items += fmt::format("\"{}\":", *rc::gen::element('c', 'a', 'b'));
    items += random_json(depth - 1) + (count > 1 ? "," : "");
  }
  return kind == 1 ? "[" + items + "]" : "{" + items + "}";
}

RC_GTEST_PROP(ParseJson, AgreesWithTheLibrarysOwnBuilder, ()) {
  std::string text = random_json(4);
  RC_ASSERT(json_line(parse_json(text, "a.json")) == Json::parse(text).dump());
  text.erase(*rc::gen::inRange<size_t>(0, text.size()), 1);
  if (!Json::accept(text)) RC_ASSERT_THROWS_AS(parse_json(text, "a.json"), InputError);
}

TEST(JsonLine, IsAlwaysValidJson) {
  EXPECT_EQ(json_line({{"loss", NAN}, {"text", "a\n\xFF"}}), "{\"loss\":null,\"text\":\"a\\n\uFFFD\"}");
}

TEST(JsonFile, HoldsOneObject) {
  const ScratchFolder scratch;
  const Json value = {{"version", 1}, {"rate", 0.1}, {"name", "zürich"}};
  write_json_atomic(scratch.path() / "a.json", value);
  EXPECT_EQ(read_json_object(scratch.path() / "a.json"), value);
  EXPECT_THAT(refusal([&] { read_json_object(scratch.write("b.json", "[]")); }),
              HasSubstr("holds a JSON array"));
}

TEST(FormatVersion, AcceptsOldOnesOnly) {
  const auto check = [](const char* text) { check_format_version(Json::parse(text), 2, "a.json"); };
  EXPECT_NO_THROW(check(R"({"version": 1})"));
  EXPECT_NO_THROW(check(R"({"version": 2})"));
  EXPECT_THAT(refusal([&] { check(R"({"version": 3})"); }), HasSubstr("upgrade Keel"));
  for (const char* text : {"{}", "[]", R"({"version": "1"})", R"({"version": -1})"}) {
    EXPECT_THAT(refusal([&] { check(text); }), HasSubstr("has no format version"));
  }
}

}  // namespace
}  // namespace keel
