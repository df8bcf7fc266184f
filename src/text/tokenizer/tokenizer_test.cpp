// What the `tokenizers` library cannot say: refusals, counts and streaming. tests/test_tokenizer.py has
// the rest.
#include "text/tokenizer/tokenizer.h"

#include <random>

#include "support/helpers.h"
#include "text/tokenizer/sample_tokenizers.h"

namespace keel {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Ids = std::vector<TokenId>;

constexpr std::string_view kModel = R"("model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"]})";

Tokenizer parse(std::string_view json) { return Tokenizer::parse(json, "t.json"); }
std::string with(std::string_view components) { return fmt::format("{{{},{}}}", components, kModel); }
std::string with_pattern(std::string_view source) {
  return with(fmt::format(R"("pre_tokenizer":{{"type":"Split","pattern":{{"Regex":{:?}}}}})", source));
}

Ids encode(const Tokenizer& tokenizer, std::string_view text) {
  Ids ids;
  Encoder(tokenizer).encode(text, ids);
  return ids;
}

void expect_refused(const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& [json, words] : cases) {
    EXPECT_THAT(refusal([&] { parse(json); }), AllOf(testing::StartsWith("t.json:"), HasSubstr(words)))
        << json;
  }
}

TEST(Tokenizer, RefusesAnUnsupportedComponentByName) {
  expect_refused({
      {with(R"("normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"},{"type":"Precompiled"}]})"),
       R"(normalizer.normalizers[1].type = "Precompiled" is not supported)"},
      {with(R"("pre_tokenizer":{"type":"UnicodeScripts"})"), R"(pre_tokenizer.type = "UnicodeScripts")"},
      {with(R"("post_processor":{"type":"Other"})"), R"(post_processor.type = "Other")"},
      {with(R"("post_processor":{"type":"TemplateProcessing","single":[]})"), "the text exactly once"},
      {with(R"("decoder":{"type":"WordPiece"})"), R"(decoder.type = "WordPiece")"},
      {with(R"("version":"2.0")"), R"(version = "2.0")"},
      {R"({"model":{"type":"Unigram","vocab":[["a",-1.5]]}})", R"(model.type = "Unigram")"},
      {R"({"model":{"type":"WordPiece","vocab":{"a":0}}})", R"(model.type = "WordPiece")"},
      {R"({"model":{"dropout":0.1,"vocab":{"a":0},"merges":[]}})", "model.dropout = 0.1"},
      {R"({"model":{"end_of_word_suffix":"</w>","vocab":{"a":0},"merges":[]}})", "model.end_of_word_suffix"},
      {R"({"model":{"continuing_subword_prefix":"##","vocab":{"a":0,"##a":1,"aa":2},"merges":["a ##a"]}})",
       "model.continuing_subword_prefix"},
  });
}

TEST(Tokenizer, RefusesAPatternThatWouldMatchDifferently) {
  expect_refused({
      {with_pattern("a{2}+"), R"("{2}+" in the pattern)"},
      {with_pattern("(?m:.)"), R"("(?m" in the pattern)"},
      {with_pattern("[[:alpha:]]"), R"("[:" in the pattern)"},
      {with_pattern("(a)\\1"), R"("\\1" in the pattern)"},
      {with_pattern("(?i:ss)"), R"("ss" in the pattern)"},
      {with_pattern("\\p{Alpha}"), "unknown property"},
      {with_pattern("(a"), "missing closing parenthesis"},
      {with_pattern(std::string(1000, '[')), "is not supported"},
  });
}

TEST(Tokenizer, RefusesABrokenFileAndSaysWhere) {
  expect_refused({
      {"", ":1: not valid JSON"},
      {"{\n\"model\":{\"vocab\":{\"a\":0,\n", ":3: not valid JSON"},
      {"{\n\n\"version\":tru,\"model\":{}}", ":3: not valid JSON"},
      {with("\"a\":1") + "{}", "not valid JSON"},
      {"\xFF\xFE{", "UTF-16"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {with("\"a\":" + std::string(500, '[') + std::string(500, ']')), "nested more than"},
      {"{}", "model is missing"},
      {R"({"model":{"merges":[]}})", "lists no tokens"},
      {R"({"model":{"vocab":{"a":0}}})", "model.merges is missing"},
      {R"({"model":{"vocab":{"a":"0"},"merges":[]}})", R"(the token "a" is not a whole number)"},
      {R"({"model":{"vocab":{"a":0},"merges":[1]}})", "merges are strings"},
      {R"({"model":{"vocab":{"a":-1},"merges":[]}})", R"("a" has the id -1)"},
      {R"({"model":{"vocab":{"a":0,"b":0},"merges":[]}})", "both have the id 0"},
      {R"({"model":{"vocab":{"a":0,"a":1},"merges":[]}})", "twice"},
      {R"({"model":{"vocab":{"a":0},"merges":["a a"]}})", R"("aa" is not in the vocabulary)"},
      {R"({"model":{"vocab":{"a":0},"merges":[["a"]]}})", "merge 1 has 1 parts"},
      {with(R"("added_tokens":[{"id":3,"content":7}])"),
       "added_tokens[0].content is 7, and must be a string"},
  });
}

TEST(Tokenizer, ReadsAFileAsOtherProgramsSaveIt) {
  for (const std::string_view json : {
           "\xEF\xBB\xBF{\r\n\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2},\r\n\"merges\": [\"a "
           "b\"]}\r\n}\r\n",
           R"({"model":{"merges":["#version: 0.2","a b"],"type":"BPE","vocab":{"ab":2,"a":0,"b":1}}})",
           R"({"model":{"vocab":{"\u0061":0,"b":1,"a\u0062":2},"merges":[["a","\u0062"]]}})",
       }) {
    EXPECT_EQ(encode(parse(json), "abba"), (Ids{2, 1, 0}));
  }
}

TEST(Tokenizer, FindsTokensAndKnowsItsContent) {
  const Tokenizer tokenizer = parse(bpe::byte_level_sample());
  EXPECT_EQ(tokenizer.size(), 263);
  EXPECT_EQ(tokenizer.find("Ġthe"), 258);
  EXPECT_EQ(tokenizer.find("<|end|>"), 261);
  EXPECT_EQ(tokenizer.find("the"), std::nullopt);
  EXPECT_EQ(tokenizer.decode(Ids{-1, 258, 263, 261}), " the");
  EXPECT_EQ(tokenizer.hash(), parse(bpe::byte_level_sample()).hash());
  EXPECT_NE(tokenizer.hash(), parse(bpe::byte_fallback_sample()).hash());
}

TEST(Encoder, CountsSpecialTokensButNotOtherAddedOnes) {
  Encoder encoder(parse(bpe::byte_level_sample()));
  Ids ids = {7};
  encoder.encode("<|end|> the<think><|end|>", ids);
  EXPECT_EQ(ids, (Ids{7, 261, 258, 262, 261}));
  EXPECT_EQ(encoder.counts().special_token_strings, 2);
}

TEST(Encoder, CountsLostBytesEachTimeAWordReturns) {
  Encoder encoder(parse(with(R"("pre_tokenizer":{"type":"WhitespaceSplit"})")));
  Ids ids;
  for (int round = 0; round < 2; ++round) encoder.encode("aéb aéb", ids);
  EXPECT_EQ(ids, (Ids{2, 2, 2, 2}));
  EXPECT_EQ(encoder.counts().unencodable_bytes, 8);
}

TEST(Encoder, RefusesWhatItCannotEncodeAndCarriesOn) {
  Encoder encoder(parse(R"({"model":{"unk_token":"?","vocab":{"a":0},"merges":[]}})"));
  Ids ids;
  EXPECT_THAT(refusal([&] { encoder.encode("a\xE4", ids); }), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(refusal([&] { encoder.encode("ab", ids); }), HasSubstr(R"(unk_token "?")"));
  encoder.encode("a", ids);
  EXPECT_EQ(ids, Ids{0});
}

TEST(Encoder, GivesTheSameIdsWhenItsCacheOverflows) {
  const Tokenizer tokenizer = parse(bpe::byte_level_sample());
  std::mt19937 random(1);
  // Words that share their length and both ends, which is all that the cache hashes.
  std::string text;
  while (text.size() < 200'000) {
    const std::string ends(random() % 2 * 20, 'h');
    text.append(" ").append(ends);
    for (size_t count = random() % 7; count > 0; --count) text += "the"[random() % 3];
    text += ends;
  }
  Ids ids;
  Encoder(tokenizer, 0).encode(text, ids);
  EXPECT_EQ(ids, encode(tokenizer, text));
  EXPECT_EQ(tokenizer.decode(ids), text);
}

std::vector<std::string> stream(const std::string& json, const Ids& context, const Ids& ids) {
  StreamDecoder decoder(parse(json), context);
  std::vector<std::string> parts;
  for (const TokenId id : ids) parts.push_back(decoder.add(id));
  parts.push_back(decoder.finish());
  return parts;
}

TEST(StreamDecoder, HoldsBackAnUnfinishedCharacter) {
  EXPECT_THAT(stream(bpe::byte_level_sample(), {257}, {258, 0xC3, 0xA9, 261, 0xE2, 0x82}),
              testing::ElementsAre(" the", "", "é", "", "", "", "\uFFFD"));
  EXPECT_THAT(stream(bpe::byte_level_sample(), {0xE2}, {0x82, 0xAC}), testing::ElementsAre("", "€", ""));
}

TEST(StreamDecoder, StripsTheFirstSpaceOnlyWithoutContext) {
  EXPECT_THAT(stream(bpe::byte_fallback_sample(), {256}, {260, 260}), testing::ElementsAre("a", " a", ""));
  EXPECT_THAT(stream(bpe::byte_fallback_sample(), {256, 260}, {260}), testing::ElementsAre(" a", ""));
}

TEST(StreamDecoder, LeavesOutByteTokensThatEndTheContext) {
  EXPECT_THAT(stream(bpe::byte_fallback_sample(), {260, '\n'}, {0xC3, 0xA9, 259}),
              testing::ElementsAre("", "", "éb", ""));
}

}  // namespace
}  // namespace keel
