// For tests and fuzzing: the words of a text by a written-out splitter, and by the steps that it stands for.
#pragma once

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <vector>

#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/unicode.h"

namespace keel::bpe {

// A character or two of each kind that some splitter tells apart.
inline constexpr auto kTellingCharacters = std::to_array<std::string_view>(
    {" ", "\n", "\r", "\t", "\u00A0", "\u3000", "a", "é", "中", "𝐀", "1", "٣",  "𝟗",     "\U00011DE0",
     "'", "s",  "T",  "r",  "e",      "l",      "L", "ſ", "!",  "«", "…", "😀", "\u0301"});

inline std::vector<std::string_view> words_by_splitter(Splitter splitter, std::string_view text) {
  std::vector<std::string_view> words;
  for (std::array<size_t, 200> cuts{}; !text.empty();) {
    const size_t count = cut_words(splitter, text, 0, std::span(cuts).subspan(1));
    for (size_t word = 0; word < count; ++word)
      words.push_back(text.substr(cuts[word], cuts[word + 1] - cuts[word]));
    text.remove_prefix(cuts[count]);
  }
  return words;
}

struct SplitterMeaning {
  Splitter splitter;
  std::vector<PreTokenizerStep> steps;

  std::vector<std::string_view> words(std::string_view text) const {
    std::vector<std::string_view> found;
    PreTokenizer(steps).run({text}, [&](std::string_view word) { found.push_back(word); });
    return found;
  }
};

inline const std::vector<SplitterMeaning>& splitter_meanings() {
  const auto isolate = [](std::string_view source) { return SplitStep{Pattern::regex(std::string(source))}; };
  const std::string letter_meets_sign =
      fmt::format("(?<={0})(?={1})|(?<={1})(?={0})", "[A-Za-z]", R"([\x00-\x1F!-@\[-`{-\x7F])");
  static const std::vector<SplitterMeaning> meanings = {
      {Splitter::kGpt2, {isolate(kGpt2Pattern)}},
      {Splitter::kDigitsGpt2, {SplitStep{Pattern::character_of(kNumericClass)}, isolate(kGpt2Pattern)}},
      {Splitter::kQwen, {isolate(kQwenPattern)}},
      {Splitter::kLlama3, {isolate(kLlama3Pattern)}},
      {Splitter::kEachSpace, {isolate(" [^ ]*")}},
      {Splitter::kRunsOfSpaces, {isolate(" +[^ ]*")}},
      {Splitter::kRunsOfSpacesAndLetters, {isolate(" +[^ ]*"), isolate(letter_meets_sign)}}};
  return meanings;
}

}  // namespace keel::bpe
