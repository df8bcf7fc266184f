#include <gtest/gtest.h>

#include <random>
#include <string>

#include "text/tokenizer/splitter_check.h"

namespace keel::bpe {
namespace {

void expect_same_as_patterns(const std::string& text) {
  for (const SplitterMeaning& meaning : splitter_meanings()) {
    ASSERT_EQ(words_by_splitter(meaning.splitter, text), meaning.words(text))
        << "splitter " << static_cast<int>(meaning.splitter);
  }
}

TEST(Splitter, CutsAsThePatternsSay) {
  using Words = std::vector<std::string_view>;
  const std::string_view text = "We'LL pay  12345!\n\n  (ok)";
  EXPECT_EQ(words_by_splitter(Splitter::kGpt2, text),
            (Words{"We", "'", "LL", " pay", " ", " 12345", "!", "\n\n ", " (", "ok", ")"}));
  EXPECT_EQ(words_by_splitter(Splitter::kLlama3, text),
            (Words{"We", "'LL", " pay", " ", " ", "123", "45", "!\n\n", " ", " (", "ok", ")"}));
}

TEST(Splitter, MatchesPcre2OnEveryThreeKindsOfCharacter) {
  for (const std::string_view first : kTellingCharacters) {
    for (const std::string_view second : kTellingCharacters) {
      for (const std::string_view third : kTellingCharacters) {
        ASSERT_NO_FATAL_FAILURE(expect_same_as_patterns(std::string(first).append(second).append(third)));
      }
    }
  }
}

TEST(Splitter, MatchesPcre2OnRunsThatCrossBlocks) {
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    const size_t kinds = round % 2 == 0 ? kTellingCharacters.size() : 2 + random() % 10;
    for (size_t runs = random() % (round % 100 == 0 ? 2000 : 40); runs > 0; --runs) {
      const std::string_view character = kTellingCharacters[random() % kinds];
      for (size_t count = random() % 8 == 0 ? random() % 70 : 1; count > 0; --count) text += character;
    }
    ASSERT_NO_FATAL_FAILURE(expect_same_as_patterns(text));
  }
}

}  // namespace
}  // namespace keel::bpe
